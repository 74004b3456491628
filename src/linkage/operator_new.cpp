// Each of Treadle's shared libraries has a private libstdc++, whose `operator new` would ignore a
// program's replacement of it, or ASan's. Strings and vectors cross between them all, so these
// private operators defer to the process's own, if it has any.

#include <dlfcn.h>

#include <cstdlib>
#include <new>

namespace {

template <class Function>
Function* find_in_process(const char* symbol, Function* otherwise) {
  void* found = dlsym(RTLD_DEFAULT, symbol);
  return found != nullptr ? reinterpret_cast<Function*>(found) : otherwise;
}

void* allocate(std::size_t bytes) {
  if (void* block = std::malloc(bytes > 0 ? bytes : 1)) return block;
  throw std::bad_alloc();
}

struct Operators {
  void* (*create)(std::size_t) = find_in_process("_Znwm", allocate);
  void (*destroy)(void*) noexcept = find_in_process("_ZdlPv", std::free);
};

const Operators& operators() {
  static const Operators found;
  return found;
}

/// `dlsym` frees the text that `dlerror` gave, which the first allocation may be about to copy.
[[gnu::constructor]] void find_operators_at_load() { operators(); }

}  // namespace

// libstdc++'s forms for arrays and without exceptions call these.
void* operator new(std::size_t bytes) { return operators().create(bytes); }
void operator delete(void* block) noexcept { operators().destroy(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { operators().destroy(block); }
