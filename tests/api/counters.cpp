#include "counters.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace {
std::atomic<int> allocated;
std::atomic<int> locked;
}  // namespace

int treadle::test::allocations() { return allocated; }
int treadle::test::locks() { return locked; }

// Counts the calls of every library in the process, whichever `operator new` it has.
// NOLINTBEGIN(*-reserved-identifier,readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t size) { return ++allocated, __libc_malloc(size); }
void* calloc(std::size_t n, std::size_t size) { return ++allocated, __libc_calloc(n, size); }
void* realloc(void* old, std::size_t size) { return ++allocated, __libc_realloc(old, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) {
  return ++allocated, __libc_memalign(alignment, size);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static const auto real =
      reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  return ++locked, real(mutex);
}
}

// A program may have operators whose blocks `free` cannot take. With these, every test crashes if
// one side of the API frees a vector or a string in another way than the other allocated it.
constexpr std::size_t kHeader = 16;
[[gnu::noinline]] void* operator new(std::size_t size) {
  void* block = malloc(size + kHeader);
  if (block == nullptr) throw std::bad_alloc();
  return static_cast<char*>(block) + kHeader;
}
[[gnu::noinline]] void operator delete(void* block) noexcept {
  if (block != nullptr) free(static_cast<char*>(block) - kHeader);
}
void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }
#pragma GCC visibility pop
// NOLINTEND(*-reserved-identifier,readability-inconsistent-declaration-parameter-name)
