// Without a GPU, a sample of the table is still compiled for the GPUs that Treadle knows.

#include <gtest/gtest.h>

#include "base/text.h"
#include "codegen/print.h"
#include "cuda/compiler.h"
#include "harness.h"
#include "treadle/error.h"

namespace treadle::test {
namespace {

void compile_sample(const Target& target, int seed) {
  try {
    cuda::compiler_identity();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  Random random(seed);
  for (const Case& row : operation_table()) {
    SCOPED_TRACE(row.name);
    // Every row is lowered and printed, which is quick. NVRTC is not.
    const bool sampled = random.one_in(6);
    for (const kernel::Kernel& kernel : compile(row.trace().graph, target, row.options).kernels) {
      const std::string source = print(kernel, target);
      EXPECT_LE(kernel.workgroup_bytes, target.workgroup_bytes);
      EXPECT_TRUE(!sampled || cuda::compile(source, target).starts_with("\177ELF"));
    }
  }
}

TEST(Nvrtc, CompilesTheTableForH100) { compile_sample(cuda::h100(), 1); }
TEST(Nvrtc, CompilesTheTableForA100) { compile_sample(cuda::a100(), 2); }

}  // namespace
}  // namespace treadle::test
