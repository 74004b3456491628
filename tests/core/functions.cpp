// The table of functions for transforms_test.cpp. Between them they hold every primitive and rule.

#include "functions.h"

#include "ops/factorizations.h"
#include "transforms/support.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)
using transforms::joined;
using Rows = std::vector<Transformable>;

Source real(Shape shape) { return normal(std::move(shape), DType::f64); }
Source index(Shape shape, int low, int high) {
  return whole(std::move(shape), low, high, DType::i32);
}
Array sin(const Array& x) { return map(Fn::sin, {x}); }
Array number(const Array& like, double value, DType dtype) {
  return full(like.graph(), {dtype, {}}, value);
}

/// x * exp(y), with a rule that calls it again. Its body has no derivative.
Arrays with_jvp(In in) {
  const auto rule = [](Graph&, In in, In t) {
    const Array y = with_jvp(in)[0];
    return Dual{{y}, {t[0] * exp(in[1]) + t[1] * y}};
  };
  return transforms::custom_jvp(
      in[0].graph(), "f", subgraph(in, [](In in) { return stop_gradient(in[0] * exp(in[1])); }), in,
      rule);
}

void add_elementwise(Rows& rows) {
  rows.push_back({"functions of one",
                  [](In in) {
                    Outputs results;
                    for (int i = 0; i < static_cast<int>(Fn::add); ++i) {
                      const auto fn = static_cast<Fn>(i);
                      if (fn == Fn::bit_not) continue;
                      const Array inside =
                          fn == Fn::acosh ? exp(in[0]) + 1.1 : sigmoid(in[0]) * 0.9;
                      results.push_back(map(fn, {fn == Fn::abs ? in[0] : inside}));
                    }
                    return results;
                  },
                  {real({6})}});
  rows.push_back({"functions of several",
                  [](In in) {
                    Outputs results{where(in[0] < in[1], in[0], sin(in[1])),
                                    map(Fn::fma, {in[0], in[1], in[0]}),
                                    in[0] * in[0],
                                    map(Fn::pow, {exp(in[0]), in[1]}),
                                    power(in[0], 3),
                                    in[0] < 0};
                    for (const Fn fn :
                         {Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::rem, Fn::min, Fn::max}) {
                      results.push_back(map(fn, {in[0] * 4, abs(in[1]) + 0.5}));
                    }
                    return results;
                  },
                  {real({3, 1}), real({4})}});
  rows.push_back({"activations",
                  [](In in) -> Outputs {
                    return {relu(in[0]), silu(in[0]), gelu(in[0]), gelu_tanh(in[0]),
                            softplus(in[0])};
                  },
                  {real({7})}});
  rows.push_back({"softmax",
                  [](In in) -> Outputs {
                    return {softmax(in[0], 0), log_softmax(in[0]), log_sum_exp(in[0], {1})};
                  },
                  {real({kN, 4})}});
  rows.push_back({"norms",
                  [](In in) -> Outputs {
                    return {layer_norm(in[0], in[1], in[2], 1e-3), rms_norm(in[0], in[1], 1e-3)};
                  },
                  {real({3, 5}), real({5}), real({5})}});
}

void add_views(Rows& rows) {
  rows.push_back({"views",
                  [](In in) -> Outputs {
                    const Array x = sin(in[0]);
                    return {transpose(x, {2, 0, 1}),
                            reshape(x, {6, 7}),
                            broadcast_to(sum(x, {1}, true), {4, 2, 5, 7}),
                            slice(x, 2, 1, 3, 2),
                            slice(x, 2, 6, 3, -3),
                            slice(x, 2, 2, 3),
                            slice(x, 2, 0, 0),
                            pick(x, 1, 0),
                            pick(x, 1, 2),
                            concatenate({x, x * 2, full(x.graph(), x.type(), 1)}, 1),
                            ops::apply(prim::Stored{}, {x})};
                  },
                  {real({2, 3, 7})}});
  rows.push_back({"symbolic views",
                  [](In in) -> Outputs {
                    const Array x = pad(sin(in[0]), 0, 2, kN, in[1]);
                    return {slice(x, 0, kN, 2), flip(x, 0), slice(x, 0, 0, kN, 2),
                            windows(x, 0, 3, 2)};
                  },
                  {real({kN, 2}), real({})}});
  rows.push_back({"windows",
                  [](In in) {
                    Outputs results;
                    for (const auto [size, stride, dilation] :
                         std::vector<std::array<int, 3>>{{1, 1, 1},
                                                         {2, 2, 1},
                                                         {2, 5, 1},
                                                         {3, 2, 1},
                                                         {3, 2, 3},
                                                         {10, 1, 1},
                                                         {10, 1, 2},
                                                         {19, 2, 1},
                                                         {9, 3, 2},
                                                         {24, 1, 1},
                                                         {25, 1, 1}}) {
                      results.push_back(windows(sin(in[0]), 0, size, stride, dilation));
                    }
                    return results;
                  },
                  {real({24, 2})}});
}

void add_reductions(Rows& rows) {
  rows.push_back({"reductions",
                  [](In in) {
                    Outputs results;
                    for (const Fn fn : {Fn::add, Fn::mul, Fn::min, Fn::max}) {
                      results.insert(results.end(),
                                     {reduce(fn, in[0], {0, 2}), cumulative(fn, in[0], 1)});
                    }
                    return results;
                  },
                  {real({2, 4, 3})}});
  rows.push_back({"products with zeros",
                  [](In in) -> Outputs {
                    return {reduce(Fn::mul, in[0], {1}), cumulative(Fn::mul, in[0], 1)};
                  },
                  {cycle({3, 4}, {2, 0, 3, -1, 0, 2, 0, 1.5, 1, 2, 3, 0.5}, DType::f64)}});
  rows.push_back({"sorting",
                  [](In in) -> Outputs {
                    return {sin(ops::apply(prim::Sort{1, 5}, in)),
                            ops::apply(prim::Sort{0, 2, true}, in),
                            ops::apply(prim::Sort{1, 2, false, true}, in)};
                  },
                  {real({3, 5})}});
  rows.push_back({"fourier",
                  [](In in) -> Outputs {
                    return {ops::apply(prim::Fourier{0}, {sin(in[0])}),
                            ops::apply(prim::Fourier{1, true}, in),
                            ops::apply(prim::Fourier{1, false, true}, in)};
                  },
                  {real({4, 3, 2})}});
  rows.push_back(
      {"mix",
       [](In in) { return ops::apply(prim::Mix{{{1, 0, 2}, {0.5, -1, 3}}, 2}, {sin(in[0])}); },
       {real({3, 3, 2})}});
}

void add_indexing(Rows& rows) {
  rows.push_back({"gathers",
                  [](In in) -> Outputs {
                    const Array x = sin(in[0]);
                    return {take(x, in[1], 0),
                            take(x, in[1], 1),
                            take_along_axis(x, in[1], 1),
                            gather_nd(x, in[1]),
                            take_along_axis(x, slice(in[1], 1, 0, 1), 1),
                            take(x, pick(pick(in[1], 0, 0), 0, 0), 0)};
                  },
                  {real({4, 3}), index({4, 2}, -3, 2)}});
  rows.push_back({"scatters",
                  [](In in) {
                    Outputs results{put_along_axis(sin(in[0]), in[2], sin(in[1]), 0)};
                    for (const Fn fn : {Fn::add, Fn::mul, Fn::min, Fn::max}) {
                      results.push_back(put_along_axis(in[0], in[2], in[1], 0, fn));
                    }
                    return results;
                  },
                  {real({3, 2}), real({5, 2}), index({5, 2}, -3, 2)}});
  rows.push_back({"scattered zero factors",
                  [](In in) { return put_along_axis(in[0], in[2], in[1], 0, Fn::mul); },
                  {real({3}), cycle({6}, {0, 2, 0, 0, 3, 1.5}, DType::f64),
                   cycle({6}, {0, 0, 1, 1, 1, 2}, DType::i32)}});
  rows.push_back({"unique scatters",
                  [](In in) {
                    Outputs results;
                    for (const auto combine : {std::optional<Fn>(), std::optional(Fn::mul)}) {
                      results.push_back(
                          ops::apply(prim::Scatter{{prim::kIndexed}, combine, true}, in));
                    }
                    return results;
                  },
                  {real({5}), real({3}), cycle({3}, {4, 0, 2, 1}, DType::i32)}});
}

void add_dots(Rows& rows) {
  const auto product = [&](const char* name, Shape a, Shape b, int batch, int depth) {
    rows.push_back({name,
                    [=](In in) { return sin(dot(in[0], in[1], batch, depth)); },
                    {real(std::move(a)), real(std::move(b))}});
  };
  product("matrices", {kN, 3}, {3, 4}, 0, 1);
  product("vectors", {4}, {4}, 0, 1);
  product("matrix and vector", {2, 3, 4}, {2, 4}, 1, 1);
  product("many axes", {2, 3, 2, 4, 2}, {2, 4, 2, 3, 2}, 1, 2);
  rows.push_back({"attention",
                  [](In in) { return attention(in[0], in[1], in[2], 0.5, in[3]); },
                  {real({2, 3, 4}), real({2, 5, 4}), real({2, 5, 2}), real({3, 5})}});
  rows.push_back({"long attention",
                  [](In in) {
                    return attention(in[0], tile(in[1], {3, 1}), tile(in[2], {3, 1}), 0.5,
                                     tile(in[3], {3}));
                  },
                  {real({1, 2}), real({3, 2}), real({3, 2}), real({3})}});
  rows.push_back({"solves",
                  [](In in) -> Outputs {
                    const Array unit = identity_matrix(in[0].graph(), in[0].dtype(), 3, 3);
                    const Array a = in[0] + unit * 3;
                    return {solve(a, in[1]), solve_triangular(a, in[1], {}), determinant(a),
                            cholesky(matmul(a, swap_axes(a, 0, 1)))};
                  },
                  {real({3, 3}), real({3, 2})}});
  const auto convolution = [&](const char* name, Shape x, Shape w, const Sliding& how, int groups) {
    rows.push_back({name,
                    [=](In in) { return sin(conv(in[0], in[1], how, groups)); },
                    {real(std::move(x)), real(std::move(w))}});
  };
  convolution("convolution", {2, 2, 4, 5}, {3, 2, 3, 2}, {{1, 1}, {1, 2}, {1, 3}, {0, -1}}, 1);
  convolution("strided convolution", {1, 4, 6, 7}, {2, 2, 3, 2}, {{2, 3}, {1, 2}, {1, 0}, {1, 1}},
              2);
  convolution("depthwise convolution", {2, 3, 8}, {3, 1, 3}, {{2}, {1}, {1}, {1}}, 3);
  rows.push_back({"pooling",
                  [](In in) -> Outputs {
                    const Sliding how{{2, 1}, {1, 2}, {1, 0}, {1, 1}};
                    return {sin(pool(Fn::max, in[0], {3, 2}, how)),
                            pool(Fn::min, in[0], {2, 2}, {{2, 2}}),
                            average_pool(in[0], {3, 2}, how)};
                  },
                  {real({1, 2, 5, 5})}});
}

/// Takes weights, a state, a count and an input.
Outputs cell(In in) {
  const Array state = tanh(matmul(in[0], in[1]) * exp(sin(sum(in[0], {0}))) + in[3]);
  return {state, in[2] + 1, state * cast(in[2], state.dtype()), sum(in[1] * in[3], {0})};
}

void add_scans(Rows& rows) {
  const auto recurrent = [&](const char* name, const Dim& length, bool reverse, bool checkpointed) {
    rows.push_back({name,
                    [=](In in) {
                      return scan({in[0] * 0.3}, {in[1], zero(in[0])}, {in[2]}, cell, reverse,
                                  checkpointed);
                    },
                    {real({3, 3}), real({3}), real({length, 3})}});
  };
  recurrent("scan", kN, false, false);
  recurrent("reverse scan", 4, true, false);
  recurrent("empty scan", 0, false, false);
  recurrent("checkpointed scan", kN, false, true);
  recurrent("checkpointed reverse scan", 11, true, true);
  rows.push_back({"shifting carries",
                  [](In in) {
                    const Array none = zeros(in[0].graph(), in[0].type());
                    return scan({}, {none, none, in[0], none}, {in[1]}, [](In s) -> Outputs {
                      return {s[1], sin(s[2]), s[0] * s[4] + 1, s[3] + 1, s[0], s[4]};
                    });
                  },
                  {real({2}), real({5, 2})}});
  rows.push_back({"a steady carry",
                  [](In in) {
                    return scan({}, {in[0], in[1]}, {in[2]}, [](In s) -> Outputs {
                      return {sin(s[0] * s[1] + s[2]), s[1], s[0]};
                    });
                  },
                  {real({2}), real({2}), real({3, 2})}});
  rows.push_back({"nested scans",
                  [](In in) {
                    return scan({in[0]}, {in[1]}, {in[2]}, [](In s) {
                      return scan(
                          {s[0]}, {s[1]}, {s[2]},
                          [](In t) { return Arrays(2, sin(t[0] * t[1] + t[2])); }, true);
                    });
                  },
                  {real({}), real({}), real({3, 2})}});
  rows.push_back({"a scan that indexes",
                  [](In in) {
                    return scan({in[0]}, {in[1]}, {in[2]},
                                [](In s) { return sin(s[1] * take(s[0], s[2], 0)); });
                  },
                  {real({4, 2}), real({2}), index({6}, 0, 3)}});
}

void add_branches(Rows& rows) {
  rows.push_back(
      {"branches",
       [](In in) {
         return cond(
             in[0], {in[1], in[2]},
             {[](In b) -> Outputs { return {sin(b[0]) * b[1], b[1]}; },
              [](In b) -> Outputs { return {softmax(b[0]), number(b[0], 2, b[0].dtype())}; },
              [](In b) -> Outputs { return {b[0], exp(sum(b[0], {0}) * b[1])}; }});
       },
       {cycle({}, {1, -1, 5}, DType::i32), real({3}), real({})}});
  rows.push_back(
      {"a branch that others cannot take",
       [](In in) {
         return cond((in[0] > 0) & (in[2] < 3), in,
                     {[](In b) { return b[0] * sum(b[1], {0}); },
                      [](In b) { return sqrt(b[0]) * take(b[1], b[2], 0); }});
       },
       {cycle({}, {2, -1, 3}, DType::f64), real({3}), cycle({}, {1, 0, 7}, DType::i32)}});
  rows.push_back({"branches in a scan",
                  [](In in) {
                    return scan({in[0]}, {in[1]}, {in[2]}, [](In s) {
                      return cond(s[2] > 0, s,
                                  {[](In b) { return Arrays(2, tanh(b[0] * b[1])); },
                                   [](In b) -> Outputs { return {b[1] + log(b[2]), b[0]}; }});
                    });
                  },
                  {real({}), real({}), real({5})}});
  rows.push_back(
      {"while",
       [](In in) {
         return loop(
             {in[0], in[1], zero(in[0]), in[2]}, 2, [](In s) { return s[2] < s[1]; },
             [](In s) -> Outputs { return {s[2] + 1, sin(s[3] * take(s[0], s[2], 0)) + 1}; });
       },
       {real({4}), cycle({}, {4, 0, 2}, DType::i32), real({2})},
       false});
  rows.push_back({"beside a while",
                  [](In in) {
                    const Arrays last = loop(
                        {number(in[0], 1, in[0].dtype()), in[0]}, 0, [](In s) { return s[0] < 5; },
                        [](In s) -> Outputs { return {s[0] * 2, sin(s[1])}; });
                    return sin(in[0]) * last[0];
                  },
                  {real({2})}});
  rows.push_back({"checkpoints",
                  [](In in) {
                    const auto layer = [](In c) -> Outputs {
                      return {tanh(matmul(c[0], c[1])), c[1], c[0] < 0};
                    };
                    return checkpoint(in,
                                      [&](In c) { return checkpoint({layer(c)[0], c[1]}, layer); });
                  },
                  {real({2, 3}), real({3, 3})}});
  rows.push_back({"a checkpoint in a scan",
                  [](In in) {
                    return scan({in[0] * 0.3}, {in[1], zero(in[0])}, {in[2]},
                                [](In s) { return checkpoint(s, cell); });
                  },
                  {real({3, 3}), real({3}), real({4, 3})}});
  rows.push_back({"custom_jvp",
                  [](In in) {
                    return scan({}, with_jvp({in[0], in[1]}), {in[2]},
                                [](In s) { return with_jvp({sin(s[0]), s[1]}); });
                  },
                  {real({2}), real({2}), real({3, 2})}});
}

}  // namespace

Subgraph subgraph(In like, const Body& body) {
  return trace(like[0].graph(), types_of(like), [&](Graph&, In in) { return body(in); });
}

Arrays scan(In constants, In carries, In sequences, const Body& body, bool reverse,
            bool checkpointed) {
  Arrays step = joined(constants, carries);
  Graph& graph = sequences[0].graph();
  for (const Array& x : sequences)
    step.push_back(zeros(graph, {x.dtype(), transforms::from(x.shape(), 1)}));
  const prim::Scan p{subgraph(step, body), sequences[0].size(0), static_cast<int>(constants.size()),
                     static_cast<int>(carries.size()), reverse};
  const Arrays operands = joined(constants, carries, sequences);
  return checkpointed ? transforms::checkpointed_scan(graph, p, operands)
                      : apply_all(graph, p, operands);
}

Arrays checkpoint(In in, const Body& body) {
  return transforms::checkpoint(in[0].graph(), subgraph(in, body), in);
}

const std::vector<Transformable>& function_table() {
  static const Rows kRows = [] {
    Rows rows;
    for (const auto add : {add_elementwise, add_views, add_reductions, add_indexing, add_dots,
                           add_scans, add_branches}) {
      add(rows);
    }
    return rows;
  }();
  return kRows;
}

}  // namespace treadle::test
