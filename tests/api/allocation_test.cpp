#include <atomic>

#include "digits.h"

namespace {
std::atomic<int> allocations;
}

// Counts the calls of every library in the process, whichever `operator new` it has.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(std::size_t n, std::size_t size) { return ++allocations, __libc_calloc(n, size); }
void* realloc(void* old, std::size_t size) { return ++allocations, __libc_realloc(old, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) {
  return ++allocations, __libc_memalign(alignment, size);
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
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

namespace treadle::test {
namespace {

template <class Work>
int count_allocations(const Work& work) {
  const int before = allocations;
  work();
  return allocations - before;
}

TEST_P(Digits, ASteadyRunAllocatesOnlyItsOutputs) {
  if (const std::string_view name = GetParam(); name != "cpu" && name != "cuda") {
    GTEST_SKIP() << "this device's driver allocates for each submission";
  }
  const std::vector<Tensor> batches{random_images(1), random_images(300), random_images(17)};
  for (const Tensor& images : batches) session_->run({{"image", images}});
  const int for_outputs = count_allocations([] {
    std::vector<Tensor> outputs;
    outputs.push_back(Tensor(DType::f32, {1, 10}));
  });
  ASSERT_GT(for_outputs, 0);
  for (const Tensor& images : batches) {
    EXPECT_EQ(count_allocations([&] { session_->run({{"image", images}}); }), for_outputs);
  }
}

}  // namespace
}  // namespace treadle::test
