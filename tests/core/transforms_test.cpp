// Each row of the table of functions, under each transform. Finite differences in f64 and loops
// over the reference interpreter are the oracles of the transforms, and the interpreter is that of
// the devices.

#include "transforms/transforms.h"

#include <cctype>

#include "devices.h"
#include "functions.h"
#include "reference/interpreter.h"
#include "transforms/support.h"

namespace treadle::test {
namespace {

using transforms::Mask;
using transforms::picked;

using Literals = std::vector<Literal>;
const Bindings kSizes{{"n", 5}, {"m", 19}};
constexpr int kBatch = 3;

Mask floats_of(const Arrays& arrays) {
  Mask mask;
  for (const Array& x : arrays) mask.push_back(is_float(x.dtype()));
  return mask;
}

/// An irregular array that is the same in every run.
Array pattern(const Array& like, int seed) {
  const Array places = cast(ops::iota(like.graph(), like.count()), like.dtype());
  return reshape(ops::map(Fn::sin, {(places * 0.37 + seed) * 3.1 + 0.5}), like.shape());
}

ops::Tangents patterns(const Arrays& arrays, int seed) {
  ops::Tangents all;
  for (const Array& x : arrays) {
    all.push_back(is_float(x.dtype()) ? ops::Tangent(pattern(x, ++seed)) : std::nullopt);
  }
  return all;
}

Arrays written_out(const ops::Tangents& tangents, const Arrays& like) {
  Arrays arrays;
  for (std::size_t i = 0; i < like.size(); ++i) arrays.push_back(or_zeros(tangents[i], like[i]));
  return arrays;
}

/// The tangents of the outputs, for patterns as those of the `active` inputs.
Transformable forward(const Transformable& f, const Mask& active) {
  return {f.name,
          [=](In in) -> Outputs {
            const ops::Tangents tangents =
                transforms::placed(transforms::present(picked(patterns(in, 0), active)), active);
            const ops::Dual dual =
                transforms::jvp(in[0].graph(), *subgraph(in, f.body), in, tangents);
            return picked(written_out(dual.tangents, dual.values), floats_of(dual.values));
          },
          f.sources};
}

/// The cotangents of the `active` inputs, for patterns as those of the outputs.
Transformable backward(const Transformable& f, const Mask& active) {
  return {f.name,
          [=](In in) -> Outputs {
            Graph& graph = in[0].graph();
            const auto at = transforms::linearize(graph, *subgraph(in, f.body), in, active);
            return written_out(
                transforms::pull_back(graph, *at.linear, at.residuals, patterns(at.outputs, 7)),
                picked(in, active));
          },
          f.sources};
}

/// `f` on inputs of which those that `batched` marks have a first axis more.
Transformable mapped(const Transformable& f, const Mask& batched, bool by_loop = false) {
  Transformable result{f.name, {}, f.sources};
  for (std::size_t i = 0; i < batched.size(); ++i) {
    Shape& shape = result.sources[i].type.shape;
    if (batched[i]) shape.insert(shape.begin(), kBatch);
  }
  result.body = [=](In in) -> Outputs {
    const auto example = [&](int number) {
      Arrays arrays = in;
      for (std::size_t i = 0; i < in.size(); ++i) {
        if (batched[i]) arrays[i] = pick(in[i], 0, number);
      }
      return arrays;
    };
    Arrays outputs;
    if (by_loop) {
      const std::array runs{f.body(example(0)), f.body(example(1)), f.body(example(2))};
      for (std::size_t i = 0; i < runs[0].size(); ++i) {
        outputs.push_back(ops::stack({runs[0][i], runs[1][i], runs[2][i]}, 0));
      }
      return outputs;
    }
    ops::Batch batch;
    for (std::size_t i = 0; i < in.size(); ++i) batch.push_back({in[i], batched[i]});
    for (const ops::Batched& x :
         transforms::vmap(in[0].graph(), *subgraph(example(0), f.body), batch, kBatch)) {
      outputs.push_back(spread(x, kBatch));
    }
    return outputs;
  };
  return result;
}

/// Central differences along the patterns that `forward` takes.
Transformable differences(const Transformable& f, const Mask& active) {
  return {f.name,
          [=](In in) -> Outputs {
            constexpr double kStep = 1e-6;
            const auto at = [&](double step) {
              Arrays moved = in;
              const ops::Tangents directions = patterns(in, 0);
              for (std::size_t i = 0; i < in.size(); ++i) {
                if (active[i]) moved[i] = in[i] + directions[i].value() * step;
              }
              const Arrays outputs = f.body(moved);
              return picked(outputs, floats_of(outputs));
            };
            Arrays slopes = at(kStep);
            const Arrays before = at(-kStep);
            for (std::size_t i = 0; i < slopes.size(); ++i)
              slopes[i] = (slopes[i] - before[i]) / (2 * kStep);
            return slopes;
          },
          f.sources};
}

Array inner_product(const Arrays& a, const Arrays& b) {
  Array total = ops::zeros(a[0].graph(), {DType::f64, {}});
  for (std::size_t i = 0; i < a.size(); ++i)
    total = total + sum(a[i] * b[i], axis_range(0, a[i].rank()));
  return total;
}

Case as_case(const Transformable& f, DType dtype = DType::f64) {
  return {f.name, [=](Trace& trace) {
            Arrays in;
            for (Source source : f.sources) {
              if (is_float(source.type.dtype)) {
                source.type.dtype = dtype;
                source.draw = [=, draw = source.draw](Random& random, std::int64_t place) {
                  return draw(random, place).cast(dtype);
                };
              }
              in.push_back(trace.add(source));
            }
            return f.body(in);
          }};
}

Literals evaluate(const Transformable& f) {
  const Trace trace = as_case(f).trace(kSizes);
  Literals inputs;
  for (const Source& source : trace.inputs) inputs.push_back(source.sample(kSizes, inputs.size()));
  return reference::interpret(trace.graph, inputs, kSizes);
}

void expect_same(const Transformable& actual, const Transformable& expected, double tolerance) {
  // The offset makes the tolerance absolute for results that are zero but for rounding.
  const auto offset = [](const Transformable& f) {
    return Transformable{f.name,
                         [=](In in) {
                           Outputs outputs = f.body(in);
                           for (Array& x : outputs)
                             x = is_float(x.dtype()) ? abs(x) + x * 2 + 1 : x;
                           return outputs;
                         },
                         f.sources};
  };
  const Literals got = evaluate(offset(actual));
  const Literals wanted = evaluate(offset(expected));
  ASSERT_EQ(got.size(), wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    SCOPED_TRACE(cat("output ", i));
    expect_close(got[i], wanted[i], tolerance);
  }
}

Mask float_inputs(const Transformable& f) {
  Mask mask;
  for (const Source& source : f.sources) mask.push_back(is_float(source.type.dtype));
  return mask;
}

/// All of `eligible` together, and then each alone.
std::vector<Mask> choices(const Mask& eligible) {
  std::vector<Mask> all{eligible};
  for (std::size_t i = 0; i < eligible.size() && transforms::count(eligible) > 1; ++i) {
    if (eligible[i]) all.emplace_back(eligible.size())[i] = true;
  }
  return all;
}

/// Checks forward mode against differences, and that reverse mode is its transpose.
void check_derivatives(const Transformable& f, const Mask& active, bool reverses) {
  SCOPED_TRACE(cat("by ", active));
  expect_same(forward(f, active), differences(f, active), 1e-6);
  if (!reverses) return;
  const auto outputs_side = [=](In in) -> Outputs {
    return inner_product(forward(f, active).body(in), transforms::present(patterns(f.body(in), 7)));
  };
  const auto inputs_side = [=](In in) -> Outputs {
    return inner_product(backward(f, active).body(in),
                         transforms::present(picked(patterns(in, 0), active)));
  };
  expect_same({f.name, inputs_side, f.sources}, {f.name, outputs_side, f.sources}, 1e-10);
}

std::string name_of_row(int row) {
  std::string name = function_table()[row].name;
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

const auto kRows = testing::Range(0, static_cast<int>(function_table().size()));

struct Transformed : testing::TestWithParam<int> {
  const Transformable& f = function_table()[GetParam()];
  Mask floats = float_inputs(f);
  Mask all = Mask(floats.size(), true);
};

TEST_P(Transformed, FirstDerivativesMatchDifferences) {
  for (const Mask& active : choices(floats)) check_derivatives(f, active, f.reverses);
}

TEST_P(Transformed, SecondDerivativesMatchDifferences) {
  check_derivatives(forward(f, floats), floats, f.reverses);
  if (f.reverses) check_derivatives(backward(f, floats), floats, true);
}

TEST_P(Transformed, VmapEqualsALoop) {
  for (const Mask& batched : choices(all)) {
    SCOPED_TRACE(cat("over ", batched));
    expect_same(mapped(f, batched), mapped(f, batched, true), 1e-12);
    const Transformable derivative = f.reverses ? backward(f, floats) : forward(f, floats);
    expect_same(mapped(derivative, batched), mapped(derivative, batched, true), 1e-12);
    check_derivatives(mapped(f, batched), floats, f.reverses);
  }
}
INSTANTIATE_TEST_SUITE_P(, Transformed, kRows, [](const testing::TestParamInfo<int>& info) {
  return name_of_row(info.param);
});

using Numbered = std::tuple<const char*, int>;
using CompiledTransforms = OnDevice<Numbered>;
TEST_P(CompiledTransforms, MatchTheReference) {
  TREADLE_SAMPLE(device_->is_software(), 24);
  const Transformable& f = function_table()[std::get<1>(GetParam())];
  const Mask floats = float_inputs(f);
  const Transformable derivative = f.reverses ? backward(f, floats) : forward(f, floats);
  std::vector stacks{derivative, mapped(derivative, Mask(floats.size(), true))};
  if (takes_everything()) {
    stacks.push_back(forward(derivative, floats));
    for (const Mask& batched : choices(Mask(floats.size(), true))) {
      stacks.push_back((f.reverses ? backward : forward)(mapped(f, batched), floats));
    }
  }
  for (const Transformable& stack : stacks) {
    Case test = as_case(stack, DType::f32);
    test.slack = 100;
    check(test, device_);
  }
}
INSTANTIATE_TEST_SUITE_P(, CompiledTransforms, testing::Combine(kDevices, kRows),
                         [](const testing::TestParamInfo<Numbered>& info) {
                           return cat(std::get<0>(info.param), '_',
                                      name_of_row(std::get<1>(info.param)));
                         });

}  // namespace
}  // namespace treadle::test
