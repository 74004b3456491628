// Loops with products, which must become one kernel, and their gradients.

#include <cmath>
#include <set>

#include "base/text.h"
#include "codegen/print.h"
#include "cuda/compiler.h"
#include "devices.h"
#include "harness.h"
#include "transforms/transforms.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace): the cells read as formulas.

/// Takes the weights, the carries and the step's input. Gives the next carries and an output.
using Step = std::function<Arrays(const Arrays& w, const Arrays& carry, const Array& x)>;

struct Recurrence {
  std::string name;
  std::vector<Shape> weights;
  std::vector<Shape> carries;
  Shape input;
  Step step;
  DType dtype = DType::f32;
  DType precision = DType::f32;
  Dim length = 7;
  bool reverse = false;
};

Array gate(const Array& sums, int number, int count) {
  const Dim width = sums.size(-1) / count;
  return slice(sums, -1, number * width, width);
}

Arrays lstm_from(const Array& sums, const Array& memory) {
  const Array next =
      sigmoid(gate(sums, 1, 4)) * memory + sigmoid(gate(sums, 0, 4)) * tanh(gate(sums, 2, 4));
  return {sigmoid(gate(sums, 3, 4)) * tanh(next), next};
}

Recurrence lstm(const Dim& rows, int width) {
  return {cat("LSTM of ", rows, " by ", width),
          {{5, 4 * width}, {4 * width, width}, {4 * width}},
          {{rows, width}, {rows, width}},
          {rows, 5},
          [](const Arrays& w, const Arrays& c, const Array& x) {
            const Arrays next =
                lstm_from(matmul(x, w[0]) + matmul(c[0], swap_axes(w[1], 0, 1)) + w[2], c[1]);
            return Arrays{next[0], next[1], next[0]};
          }};
}

Recurrence with(Recurrence base, const char* name, const std::function<void(Recurrence&)>& change) {
  base.name += name;
  change(base);
  return base;
}

Array normalized(const Array& x) {
  const Array centred = x - mean(x, {-1}, kKeepDims);
  return centred * rsqrt(mean(square(centred), {-1}, kKeepDims) + 1e-5);
}

const std::vector<Recurrence>& recurrences() {
  static const std::vector<Recurrence> all{
      lstm(1, 32),
      lstm(7, 41),
      with(lstm(1, 200), " backwards", [](Recurrence& r) { r.reverse = true; }),
      with(lstm(kN, 24), " for m steps", [](Recurrence& r) { r.length = kM; }),
      with(lstm(3, 48), " in f64", [](Recurrence& r) { r.dtype = DType::f64; }),
      with(lstm(2, 136), " in f16", [](Recurrence& r) { r.precision = DType::f16; }),
      {"GRU that resets before its product",
       {{150, 300}, {150, 150}},
       {{3, 150}},
       {3, 450},
       [](const Arrays& w, const Arrays& c, const Array& x) {
         const Array gates = sigmoid(slice(x, 1, 0, 300) + matmul(c[0], w[0]));
         const Array fresh = tanh(gate(x, 2, 3) + matmul(gate(gates, 1, 2) * c[0], w[1]));
         const Array next = fresh + gate(gates, 0, 2) * (c[0] - fresh);
         return Arrays{next, next};
       }},
      {"RNN whose rows are its last axis",
       {{40, 40}},
       {{40, 40}},
       {40, 40},
       [](const Arrays& w, const Arrays& c, const Array& x) {
         return Arrays{tanh(matmul(w[0], c[0]) + x), swap_axes(c[0], 0, 1)};
       }},
      {"wide RNN",
       {{700, 700}},
       {{700}},
       {700},
       [](const Arrays& w, const Arrays& c, const Array& x) {
         return Arrays{tanh(matmul(w[0], c[0]) + x), c[0]};
       }},
      {"two layers in one state, with a projection",
       {{20, 256}, {64, 20}, {40, 80}},
       {{2, 3, 20}, {3, 64}, {3, 20}},
       {3, 256},
       [](const Arrays& w, const Arrays& c, const Array& x) {
         const Arrays low = lstm_from(x + matmul(pick(c[0], 0, 0), w[0]), c[1]);
         const Array projected = matmul(low[0], w[1]);
         const Array joined = concatenate({projected, pick(c[0], 0, 1)}, 1);
         const Arrays high = lstm_from(matmul(joined, w[2]), c[2]);
         return Arrays{stack({projected, high[0]}, 0), low[1], high[1], high[0]};
       }},
      {"normalized LSTM with interleaved gates",
       {{36, 144}},
       {{5, 36}, {5, 36}},
       {5, 144},
       [](const Arrays& w, const Arrays& c, const Array& x) {
         const Array sums = swap_axes(split_axis(matmul(c[0], w[0]), 1, {36, 4}), 1, 2);
         const Arrays next = lstm_from(merge_axes(sums, 1, 3) + x, c[1]);
         return Arrays{normalized(next[0]), next[1], max(next[1], {1})};
       }},
      {"neural ODE with a clock",
       {{3, 48}, {48, 48}, {48, 3}},
       {{6, 3}, {}},
       {},
       [](const Arrays& w, const Arrays& c, const Array& dt) {
         const Array slope = matmul(tanh(matmul(tanh(matmul(c[0], w[0]) + c[1]), w[1])), w[2]);
         return Arrays{c[0] + dt * slope, c[1] + dt, slope};
       }},
      {"RNNs that each have their own weights",
       {{3, 44, 44}},
       {{3, 6, 44}},
       {3, 6, 44},
       [](const Arrays& w, const Arrays& c, const Array& x) {
         return Arrays{tanh(matmul(c[0], w[0]) + x), c[0]};
       }},
      {"RNN with a shift register",
       {{50, 50}},
       {{2, 50}, {2, 50}},
       {2, 1},
       [](const Arrays& w, const Arrays& c, const Array& x) {
         const Array next = tanh(matmul(c[0], w[0]) + flip(c[1], 1));
         return Arrays{next, concatenate({x + slice(next, 1, 7, 1), slice(c[1], 1, 0, 49)}, 1),
                       next};
       }},
  };
  return all;
}

Arrays run_scan(const Recurrence& loop, const Arrays& operands) {
  const auto weights = static_cast<int>(loop.weights.size());
  const auto carries = static_cast<int>(loop.carries.size());
  std::vector<TensorType> types = types_of(operands);
  types.back().shape = loop.input;
  Graph& graph = operands[0].graph();
  const Subgraph body = trace(graph, types, [&](Graph&, const Arrays& in) {
    return loop.step({in.begin(), in.begin() + weights}, {in.begin() + weights, in.end() - 1},
                     in.back());
  });
  return apply_all(graph, prim::Scan{body, loop.length, weights, carries, loop.reverse}, operands);
}

Case case_of(const Recurrence& loop, bool gradient) {
  const auto build = [&loop, gradient](Trace& traced) {
    Arrays operands;
    for (const Shape& shape : loop.weights) {
      const double size = static_cast<double>(shape.back().value());
      const Source source = normal(shape, loop.dtype, 0.7 / std::sqrt(size));
      operands.push_back(traced.add(gradient ? source : weight(source)));
    }
    for (const Shape& shape : loop.carries)
      operands.push_back(traced.add(normal(shape, loop.dtype)));
    Shape steps = loop.input;
    steps.insert(steps.begin(), loop.length);
    operands.push_back(traced.add(normal(steps, loop.dtype)));
    if (!gradient) return run_scan(loop, operands);

    const Subgraph f = trace(traced.graph, types_of(operands),
                             [&](Graph&, const Arrays& in) { return run_scan(loop, in); });
    transforms::Tangents seeds;
    for (const TensorType& type : f->types(f->outputs())) {
      seeds.emplace_back(traced.add(normal(type.shape, type.dtype)));
    }
    Arrays gradients;
    // The gradient of what all rows share would mix them.
    transforms::Mask active;
    for (const Array& operand : operands)
      active.push_back(operand.rank() > 1 || !loop.input.empty());
    for (const auto& each : transforms::vjp(traced.graph, *f, operands, active, seeds).tangents) {
      if (each) gradients.push_back(*each);
    }
    return gradients;
  };
  return {loop.name, build, {.precision = loop.precision}, gradient ? 8.0 : 4.0};
}

int count_persistent(const Program& program) {
  return static_cast<int>(std::ranges::count(program.steps, "persistent", &Program::Step::form));
}

using Persistent = OnDevice<std::tuple<const char*, int>>;

TEST_P(Persistent, MatchesTheReference) {
  const int number = std::get<1>(GetParam());
  TREADLE_SAMPLE(device_->is_software(), 8);
  const Recurrence& loop = recurrences()[number / 2];
  SCOPED_TRACE(loop.name);
  check(case_of(loop, number % 2 == 1), device_);
}
INSTANTIATE_TEST_SUITE_P(
    , Persistent,
    testing::Combine(kDevices, testing::Range(0, 2 * static_cast<int>(recurrences().size()))),
    [](const auto& info) {
      const int number = std::get<1>(info.param);
      return cat(std::get<0>(info.param), '_', number / 2, number % 2 == 1 ? "_gradient" : "");
    });

TEST(PersistentForms, AreChosenForEveryCellAndItsGradient) {
  for (const Target& target : {open_device("cpu").device->target(), cuda::h100(), cuda::a100()}) {
    for (const Recurrence& loop : recurrences()) {
      for (const bool gradient : {false, true}) {
        const Case test = case_of(loop, gradient);
        const Program program = compile(test.trace().graph, target, test.options);
        EXPECT_EQ(count_persistent(program), gradient ? 2 : 1)
            << loop.name << (gradient ? "'s gradient on " : " on ")
            << target.architecture.substr(0, 6);
      }
    }
  }
}

TEST(PersistentForms, CompileForEachKindOfExchange) {
  try {
    cuda::compiler_identity();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const Target target = cuda::h100();
  std::set<std::pair<bool, bool>> kinds;
  for (const int width : {16, 192, 640}) {
    const Recurrence loop = lstm(1, width);
    for (const kernel::Kernel& kernel :
         compile(case_of(loop, false).trace().graph, target).kernels) {
      kinds.emplace(kernel.parts > 1, kernel.cooperative);
      EXPECT_TRUE(cuda::compile(print(kernel, target), target).starts_with("\177ELF"));
    }
  }
  EXPECT_EQ(kinds.size(), 3);
}

}  // namespace
}  // namespace treadle::test
