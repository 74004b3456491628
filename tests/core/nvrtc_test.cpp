// Without a GPU, a sample of the table is still compiled for the GPUs that Treadle knows.

#include <gtest/gtest.h>

#include "../sampling.h"
#include "base/text.h"
#include "codegen/print.h"
#include "cuda/compiler.h"
#include "device/library_call.h"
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
    const bool sampled = takes_everything() || random.one_in(12);
    for (const kernel::Kernel& kernel : compile(row.trace().graph, target, row.options).kernels) {
      const std::string source = print(kernel, target);
      EXPECT_LE(kernel.workgroup_bytes, target.workgroup_bytes);
      EXPECT_TRUE(!sampled || cuda::compile(source, target).starts_with("\177ELF"));
    }
  }
}

TEST(Nvrtc, CompilesTheTableForH100) { compile_sample(cuda::h100(), 1); }
TEST(Nvrtc, CompilesTheTableForA100) { compile_sample(cuda::a100(), 2); }

TEST(ThinProducts, ShareTheirLaunchesWithTheWorkAroundThem) {
  const std::map<std::string, std::size_t> launches{
      {"queries, keys and values of 1 thin rows at float32", 2},  // One makes the sines.
      {"gated unit of 1 thin rows at float32", 2},
      {"gated unit of 2 thin rows at bfloat16", 2},
      {"gated unit of two formats and 1 thin rows", 1},
      {"thin product read in pairs", 1},
      {"thin product read in quarters", 1},
      {"thin product spread over an image", 1},
      {"thin product read by index", 2}};
  for (const auto& [name, count] : launches) {
    const auto row = std::ranges::find(operation_table(), name, &Case::name);
    ASSERT_NE(row, operation_table().end()) << name;
    EXPECT_EQ(compile(row->trace().graph, cuda::h100(), row->options).steps.size(), count) << name;
  }
}

TEST(Precision, NarrowsAResidualStreamThatStartsAtAConstant) {
  Trace trace({});
  Array x = trace.add(weight(normal({64, 256}))) +
            ops::matmul(trace.add(normal({64, 256})), trace.add(weight(normal({256, 256}))));
  for (int layer = 0; layer < 3; ++layer)
    x = x + ops::matmul(x, trace.add(weight(normal({256, 256}))));
  trace.graph.add_output(x.id());
  const Program program = compile(trace.graph, cuda::h100(), {.precision = DType::f16});
  const auto is_narrow = [](const Program::Buffer& buffer) {
    return buffer.pool == Program::Pool::scratch && buffer.dtype == DType::f16;
  };
  EXPECT_EQ(std::ranges::count_if(program.buffers, is_narrow), 3);
}

TEST(Libraries, TakeLargeProductsWhereTheyLieIfThereAreAny) {
  const auto calls = [](const Target& target, Dim rows, const CompileOptions& options) {
    Graph graph;
    const ValueId left = graph.add_input({DType::f32, {rows, 2048}});
    const ValueId right = graph.add(prim::Transpose{{1, 0}}, {graph.add_input(graph[left].type)});
    graph.add_output(graph.add(prim::Dot{0, 1}, {left, right}));
    const Program program = compile(graph, target, options);
    const auto& call = program.steps[0].library;
    EXPECT_TRUE(!call || program.steps.size() == 1);
    return call && !call->left_transposed && call->right_transposed;
  };
  Target target = cuda::h100();
  EXPECT_FALSE(calls(target, 2048, {}));
  target.has_library = [](const LibraryCall&) { return true; };
  EXPECT_TRUE(calls(target, 2048, {}));
  EXPECT_FALSE(calls(target, 64, {}));
  EXPECT_FALSE(calls(target, 2048, {.libraries = false}));
  EXPECT_FALSE(calls(target, 2048, {.precision = DType::f16}));
}

}  // namespace
}  // namespace treadle::test
