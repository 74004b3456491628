// Kernels as operators of ONNX models.

#include <cctype>

#include "fixture.h"

namespace treadle::offload::test {
namespace {

// Just enough of protobuf's encoding, with the field numbers of onnx.proto.

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 128; number >>= 7U) bytes += static_cast<char>(number | 128U);
  return bytes + static_cast<char>(number);
}
std::string field(int number, int value) { return varint(number * 8) + varint(value); }
std::string field(int number, const std::string& value) {
  return varint(number * 8 + 2) + varint(value.size()) + value;
}
using Names = std::vector<std::string>;

/// Types in capitals are of the domain "test".
std::string node(const std::string& type, const Names& inputs, const Names& outputs,
                 const std::string& more = {}) {
  std::string bytes = field(4, type) + more + (std::isupper(type[1]) != 0 ? field(7, "test") : "");
  for (const std::string& name : inputs) bytes += field(1, name);
  for (const std::string& name : outputs) bytes += field(2, name);
  return field(1, bytes);
}

std::string integer_attribute(const std::string& name, int value) {
  return field(5, field(1, name) + field(3, value) + field(20, 2));
}

/// Its one input, x, is a matrix of floats of any size.
std::vector<std::byte> model(std::string graph, const Names& outputs) {
  const std::string shape = field(2, field(1, field(2, "rows")) + field(1, field(2, "columns")));
  graph += field(11, field(1, "x") + field(2, field(1, field(1, 1) + shape)));
  for (const std::string& name : outputs) {
    graph += field(12, field(1, name) + field(2, field(1, field(1, 1))));
  }
  const std::string bytes = field(1, 8) + field(7, graph) + field(8, field(2, 17)) +
                            field(8, field(1, "test") + field(2, 1));
  const auto view = std::as_bytes(std::span(bytes));
  return {view.begin(), view.end()};
}

/// y[i] = x[i + shift] + i, and the sum of y as a second output.
void ramp(OperatorCall& call) {
  const Kernel kernel{[](Index shift, In<float> x, Region<float> y, AtomicRegion<float> sum) {
    y.mine([&](Ref<float> e, Index i) {
      const Float value = x[i + shift] + cast<float>(i);
      e = value;
      sum[0].add(value);
    });
  }};
  const GraphTensor x = call.input(0);
  const GraphTensor y = call.zeros(x.dtype, x.shape);
  const GraphTensor sum = call.zeros(x.dtype, {});
  call.launch(kernel, {.workgroups = groups(x.count, 4), .threads = 4}, call.integer("shift", 0), x,
              y, sum);
  call.output(y);
  call.output(sum);
}

/// Adds each element's row and then its column to it, in place and through shared memory.
void place(OperatorCall& call) {
  const Kernel kernel{[](Bool rows, Region<float, Tiled2D> x) {
    const auto slot = Shared<float>::dynamic();
    x.mine([&](Ref<float> e, Index column, Index row) {
      slot[0] = cast<float>(select(rows, row, column));
      e += slot[0];
    });
  }};
  const GraphTensor x = call.input(0);
  const Tiled2D tiles{x.shape.at(1), x.shape.at(0)};
  for (const bool rows : {true, false}) {
    call.launch(kernel, {.workgroups = tiles.sizes(), .shared_bytes = 4}, rows,
                Region<float, Tiled2D>(x, tiles));
  }
  call.output(x);
}

void too_few_threads(OperatorCall& call) {
  call.launch(Kernel{[](Region<float>) {}}, {}, call.input(0));
}

class CustomOperators : public OnDevice {
 protected:
  static Session open(const std::string& graph, const Names& outputs,
                      DType precision = DType::f32) {
    return Session::from_bytes(
        model(graph, outputs),
        {.device = std::string(device()),
         .precision = precision,
         .operators = {
             {"test", "RAMP", ramp}, {"test", "PLACE", place}, {"test", "FEW", too_few_threads}}});
  }
  static std::vector<std::vector<float>> run(Session& session, int rows, int columns) {
    const Tensor x = Tensor::of({rows, columns}, iota<float>(rows * columns));
    std::vector<std::vector<float>> results;
    for (const Tensor& y : session.run({{"x", x}})) {
      results.emplace_back(y.values<float>().begin(), y.values<float>().end());
    }
    return results;
  }
  using Results = std::vector<std::vector<float>>;
};
INSTANTIATE_TEST_SUITE_P(, CustomOperators, treadle::test::kDevices, name_of);

TEST_P(CustomOperators, RunBetweenOtherOperatorsAtAnySize) {
  Session session = open(node("Transpose", {"x"}, {"t"}) + node("RAMP", {"t"}, {"r", "sum"}) +
                             node("Neg", {"r"}, {"y"}),
                         {"y", "sum"});
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_EQ(run(session, 2, 3), (Results{{0, -4, -3, -7, -6, -10}, {30}}));
    EXPECT_EQ(run(session, 3, 1), (Results{{0, -2, -4}, {6}}));
    EXPECT_EQ(run(session, 2, 2), (Results{{0, -3, -3, -6}, {12}}));
    EXPECT_EQ(run(session, 0, 2), (Results{{}, {0}}));
  }
}

TEST_P(CustomOperators, UpdateACopyOfTheirInputAndMayLoseOutputs) {
  Session session = open(node("PLACE", {"x"}, {"p"}) + node("RAMP", {"p"}, {"", "sum"}) +
                             node("Add", {"p", "x"}, {"y"}),
                         {"y", "sum"});
  EXPECT_EQ(run(session, 2, 2), (Results{{0, 3, 5, 8}, {16}}));
}

TEST_P(CustomOperators, SeeTheModelsTypeAtAnyPrecision) {
  Session session = open(node("MatMul", {"x", "x"}, {"m"}) + node("RAMP", {"m"}, {"r"}) +
                             node("MatMul", {"r", "x"}, {"y"}),
                         {"y"}, DType::f16);
  EXPECT_EQ(run(session, 2, 2), (Results{{8, 14, 28, 50}}));
}

TEST_P(CustomOperators, AreCheckedLikeLaunches) {
  Session few = open(node("FEW", {"x"}, {"y"}), {"y"});
  EXPECT_TRUE(fails("argument 0: the threads cover only 1 of its 4", [&] { run(few, 2, 2); }));
  Session shifted = open(node("RAMP", {"x"}, {"y"}, integer_attribute("shift", 1)), {"y"});
  EXPECT_TRUE(fails("index 4 is out of range for argument 1, at ", [&] { run(shifted, 2, 2); }));
  EXPECT_TRUE(fails("test.OTHER", [&] { open(node("OTHER", {"x"}, {"y"}), {"y"}); }));
}

}  // namespace
}  // namespace treadle::offload::test
