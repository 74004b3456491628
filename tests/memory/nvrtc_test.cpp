// Without a GPU, reorders are still compiled for one.

#include "api/reorder_kernel.h"
#include "codegen/print.h"
#include "cuda/compiler.h"
#include "random_layouts.h"

namespace treadle::test {
namespace {

TEST(Nvrtc, CompilesRandomReorders) {
  try {
    cuda::compiler_identity();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  RandomLayouts random;
  const Target target = cuda::h100();
  for (int i = 0; i < 200; ++i) {
    const auto [from, to] = random.pair(i);
    SCOPED_TRACE(to_string(from) + " to " + to_string(to));
    // Every one is lowered and printed, which is quick. NVRTC is not.
    const std::string source = print(reorder_kernel(from, to, target).kernel, target);
    EXPECT_TRUE(i >= 26 || cuda::compile(source, target).starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace treadle::test
