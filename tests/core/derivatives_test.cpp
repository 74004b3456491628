// What finite differences cannot show: conventions, errors, and the form of transformed graphs.

#include <gtest/gtest.h>

#include "compiler/passes.h"
#include "functions.h"
#include "graph/subgraphs.h"
#include "reference/interpreter.h"
#include "transforms/support.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)
using Values = std::vector<double>;

Values evaluate(const Array& x) {
  Graph graph = x.graph();
  graph.add_output(x.id());
  const Literal result = reference::interpret(graph, {}, {})[0];
  Values values;
  for (std::int64_t i = 0; i < result.count(); ++i) values.push_back(result[i].to_double());
  return values;
}

Array vector_of(Graph& graph, const Values& values) {
  return constant(graph, cycle({std::ssize(values)}, values, DType::f64).sample({}, 0));
}

/// The gradient of the sum of the first output, by every operand.
Arrays gradient(const Body& f, In in) {
  Graph& graph = in[0].graph();
  const auto at =
      transforms::linearize(graph, *subgraph(in, f), in, transforms::Mask(in.size(), true));
  Tangents seeds(at.outputs.size());
  seeds[0] = full(graph, at.outputs[0].type(), 1);
  const Tangents found = transforms::pull_back(graph, *at.linear, at.residuals, seeds);
  Arrays results;
  for (std::size_t i = 0; i < in.size(); ++i) results.push_back(or_zeros(found[i], in[i]));
  return results;
}

Values gradient_at(const Values& point, const Body& f) {
  Graph graph;
  return evaluate(gradient(f, {vector_of(graph, point)})[0]);
}

/// The simplified graph of `f`, without its dead nodes.
Graph simplified(const Body& f, const std::vector<Shape>& shapes) {
  std::vector<TensorType> types;
  for (const Shape& shape : shapes) types.push_back({DType::f32, shape});
  const Target target;
  const CompileOptions options;
  const PassContext context{target, options};
  const Subgraph traced = trace(Graph(), types, [&](Graph&, In in) { return f(in); });
  const Graph graph = shape_products(simplify(*traced, context), context);
  return *transforms::extract(graph, graph.inputs(), graph.outputs());
}

Graph gradient_graph(const Body& f, const std::vector<Shape>& shapes) {
  return simplified([&](In in) { return gradient(f, in); }, shapes);
}

std::vector<Node> nodes_named(const Graph& graph, std::string_view name) {
  std::vector<Node> nodes;
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (name_of(graph[id].primitive) == name) nodes.push_back(graph[id]);
  }
  return nodes;
}

void expect_error(const char* part, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "no error about " << part;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::argument);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, error.what());
  }
}

TEST(Derivatives, AgreeWithJaxAtTiesAndKinks) {
  EXPECT_EQ(gradient_at({-1, 0, 1}, [](In in) { return abs(in[0]); }), (Values{-1, 1, 1}));
  EXPECT_EQ(gradient_at({-1, 0, 1}, [](In in) { return maximum(in[0], 0); }), (Values{0, 0.5, 1}));
  EXPECT_EQ(gradient_at({-1, 0, 1}, [](In in) { return relu(in[0]); }), (Values{0, 0, 1}));
  EXPECT_EQ(gradient_at({0}, [](In in) { return softplus(in[0]); }), Values{0.5});
  EXPECT_EQ(gradient_at({2, 1, 2}, [](In in) { return max(in[0], {0}); }), (Values{0.5, 0, 0.5}));
  EXPECT_EQ(gradient_at({2, 2, 1, 1},
                        [](In in) { return pool(Fn::max, reshape(in[0], {1, 1, 4}), {2}); }),
            (Values{1, 1, 1, 0}));
  EXPECT_EQ(gradient_at({0}, [](In in) { return map(Fn::pow, {in[0], in[0]}); }), Values{0});
  EXPECT_EQ(gradient_at({0, INFINITY}, [](In in) { return log_sum_exp(-in[0], {0}); }),
            (Values{-1, 0}));
  EXPECT_EQ(gradient_at({-1, 4},
                        [](In in) {
                          const Array positive = in[0] > 0;
                          return where(positive, sqrt(where(positive, in[0], 1)), in[0]);
                        }),
            (Values{1, 0.25}));
}

/// The identity, whose cotangent is clipped to its second operand.
Arrays clip_gradient(In in) {
  const auto rule = [](Graph&, In in) {
    return transforms::Forward{{in[0]}, {in[1]}, [](Graph&, In limit, In cotangents) {
                                 return Tangents{minimum(cotangents[0], limit[0]), std::nullopt};
                               }};
  };
  return transforms::custom_vjp(in[0].graph(), "clip", subgraph(in, [](In in) { return in[0]; }),
                                in, rule);
}

TEST(Derivatives, ACustomVjpSurvivesVmapAndLoops) {
  const Body step = [](In in) { return clip_gradient({in[0], in[1]})[0] * 3; };
  EXPECT_EQ(gradient_at({1, 2, 5},
                        [&](In in) {
                          const Array first = pick(in[0], 0, 0);
                          const Batch limits{{first}, {in[0], true}};
                          return transforms::vmap(first.graph(), *subgraph({first, first}, step),
                                                  limits, 3)[0]
                              .array;
                        }),
            (Values{1 + 2 + 3, 0, 0}));
  EXPECT_EQ(
      gradient_at({100, 2, 100}, [&](In in) { return scan({}, {pick(in[0], 0, 0)}, in, step); }),
      (Values{2 * 3, 0, 0}));
}

TEST(Derivatives, ErrorsNameTheRemedy) {
  expect_error("Use scan", [] {
    gradient_at({1}, [](In in) {
      return loop(in, 0, [](In s) { return sum(s[0], {0}) < 9; }, [](In s) { return s[0] * 2; });
    });
  });
  expect_error("clip serves reverse mode only", [] {
    simplified(
        [](In in) {
          return transforms::jvp(in[0].graph(), *subgraph(in, clip_gradient), in, {in[0], in[1]})
              .tangents[0]
              .value();
        },
        {{}, {}});
  });
  expect_error("with custom_jvp or custom_vjp", [] {
    gradient_at(
        {1}, [](In in) { return apply_all(in[0].graph(), prim::Host{nullptr, types_of(in)}, in); });
  });
  const auto with_rule = [](const transforms::JvpRule& rule, int captured = 0) {
    gradient_at({1, 2}, [&](In in) {
      return transforms::custom_jvp(in[0].graph(), "f", subgraph(in, std::identity()), in, rule,
                                    captured);
    });
  };
  expect_error("sin of a tangent", [&] {
    with_rule([](Graph&, In in, In t) { return Dual{in, {map(Fn::sin, {t[0]})}}; });
  });
  expect_error("tangent of type float64[] where float64[2]",
               [&] { with_rule([](Graph&, In in, In t) { return Dual{in, {sum(t[0], {0})}}; }); });
  expect_error("result from the tangents",
               [&] { with_rule([](Graph&, In, In t) { return Dual{t, {t[0]}}; }); });
  expect_error("closes over",
               [&] { with_rule([](Graph&, In in, In t) { return Dual{in, {t[0]}}; }, 1); });
}

TEST(Derivatives, AScanGivesOneReverseScanAndStacksLittle) {
  const Graph graph = gradient_graph(
      [](In in) {
        return scan({in[0]}, {in[1]}, {in[2]}, [](In s) {
          const Array gate = sigmoid(s[1] * exp(s[0]) + s[2]);
          return tanh(gate * s[1]) * gate + square(s[2]) * gate;
        });
      },
      {{64}, {64}, {100, 64}});
  const std::vector<Node> scans = nodes_named(graph, "scan");
  ASSERT_EQ(scans.size(), 2);
  EXPECT_EQ(result_types(scans[0].primitive),
            (std::vector<TensorType>{{DType::f32, {64}}, {DType::f32, {100, 64}}}));
  EXPECT_TRUE(scans[1].as<prim::Scan>()->reverse);
}

TEST(Derivatives, ACheckpointedScanKeepsFewCarries) {
  const Graph graph = gradient_graph(
      [](In in) {
        return scan({}, {in[0]}, {in[1]}, [](In s) { return tanh(s[0] * s[1]); }, false, true);
      },
      {{64}, {10007}});
  for (const Node& result : nodes_named(graph, "result"))
    EXPECT_LE(product(result.type.shape).value(), 10007);
}

TEST(Derivatives, ACheckpointIsComputedTwice) {
  const Body layer = [](In in) { return tanh(matmul(tanh(in[0]), in[1])); };
  const auto count = [](const Body& f) {
    return nodes_named(
               simplified(
                   [&](In in) { return gradient([&](In x) { return square(f(x)[0]); }, in); },
                   {{4, 4}, {4, 4}}),
               "dot")
        .size();
  };
  EXPECT_EQ(count(layer), 3);
  EXPECT_EQ(count([&](In in) { return checkpoint(in, layer); }), 4);
}

TEST(Derivatives, OfConvolutionsAndPoolingScatterNothing) {
  const Graph graph = gradient_graph(
      [](In in) { return square(pool(Fn::max, conv(in[0], in[1], {{2, 1}}), {3, 3}, {{2, 2}})); },
      {{2, 8, 17, 17}, {4, 8, 3, 3}});
  EXPECT_TRUE(nodes_named(graph, "scatter").empty());
  // The image's cotangent takes one for its even rows, and one with fewer taps for its odd rows.
  EXPECT_EQ(nodes_named(graph, "dot").size(), 4);
  for (const Node& dot : nodes_named(graph, "dot"))
    EXPECT_LE(product(dot.type.shape).value(), 2 * 8 * 18 * 17);
}

TEST(Derivatives, ASumOverExamplesIsOneProduct) {
  const Graph graph = simplified(
      [](In in) {
        const Body layer = [](In p) { return tanh(matmul(p[0], p[1])); };
        const Subgraph each =
            subgraph({in[0], pick(in[1], 0, 0)}, [&](In p) { return gradient(layer, p)[0]; });
        return sum(transforms::vmap(in[0].graph(), *each, {{in[0]}, {in[1], true}}, 32)[0].array,
                   {0});
      },
      {{16, 8}, {32, 8}});
  for (ValueId id = 0; id < graph.size(); ++id)
    EXPECT_LE(product(graph[id].type.shape).value(), 32 * 16);
}

TEST(Derivatives, TakeLongChainsAndDeepNests) {
  EXPECT_EQ(gradient_at({1},
                        [](In in) {
                          Array x = in[0];
                          for (int i = 0; i < 10000; ++i) x = -x;
                          return x;
                        }),
            Values{1});
  const std::function<Outputs(In, int)> nest = [&](In in, int depth) -> Outputs {
    if (depth == 0) return in[0] * in[1];
    const Array one = full(in[0].graph(), in[0].type(), 1);
    return scan({in[0]}, {one}, {one}, [&](In s) { return nest({s[0], s[1]}, depth - 1); });
  };
  EXPECT_EQ(gradient_at({3}, [&](In in) { return nest({in[0], in[0]}, 24); }), Values{1});
}

}  // namespace
}  // namespace treadle::test
