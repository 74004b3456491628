#include "onnx/operators.h"
#include "ops/logarithms.h"

namespace treadle::onnx {
namespace {

/// A Reduce operator, whose `body` works in the compute type.
Operator reduction(std::string_view type,
                   Array (*body)(const Array& x, const Axes& axes, bool keep)) {
  return {type, [body](const Call& call) {
            const Array x = call[0];
            Axes axes = call.axes(1, x.rank());
            if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
            return cast(body(widen(x), axes, call.flag("keepdims", true)), x.dtype());
          }};
}

Array as_float(const Array& x) { return is_float(x.dtype()) ? x : cast(x, DType::f64); }

/// The mean of integers is exact even where their sum does not fit their type.
Array average(const Array& x, const Axes& axes, bool keep) {
  if (is_float(x.dtype())) return mean(x, axes, keep);
  if (bit_width(x.dtype()) < 64) return mean(cast(x, DType::i64), axes, keep);
  Dim count = 1;
  for (const int axis : axes) count *= x.size(axis);
  const Array rests = sum(x % count, axes, keep);
  const Array whole = sum(x / count, axes, keep) + rests / count;
  // What is left over takes the mean towards zero if its sign is the other one.
  const Array rest = rests % count;
  return where((whole > 0) & (rest < 0), whole - 1,
               where((whole < 0) & (rest > 0), whole + 1, whole));
}

Array position_of(const Call& call, Fn fn) {
  return arg_reduce(fn, call[0], call.axis(call[0].rank(), 0), call.flag("keepdims", true),
                    call.flag("select_last_index"));
}

Array running(const Call& call, Fn fn) {
  Array x = call[0];
  const int axis = normalize_axis(call.guards().pin(call.dim(1)), x.rank());
  const bool reverse = call.flag("reverse");
  if (reverse) x = flip(x, axis);
  if (call.flag("exclusive"))
    x = pad(x, axis, 1, -1, constant(call.graph(), Scalar::identity(fn, x.dtype())));
  x = cumulative(fn, x, axis);
  return reverse ? flip(x, axis) : x;
}

Array gemm(const Call& call) {
  require(call[1].rank() == 2, "its second factor must be a matrix, not ", call[1].type());
  const auto factor = [&](int input, std::string_view transposed) {
    const Array x = call[input];
    return call.flag(transposed) && x.rank() > 1 ? swap_axes(x, -1, -2) : x;
  };
  const auto scaled = [&](const Array& x, std::string_view scale) {
    return call.real(scale, 1) == 1 ? x : cast(as_float(x) * call.real(scale), x.dtype());
  };
  const Array result = scaled(matmul(factor(0, "transA"), factor(1, "transB")), "alpha");
  if (!call.has(2) || call.real("beta", 1) == 0) return result;
  return result + broadcast_to(scaled(call[2], "beta"), result.shape());
}

/// Each row of the first input times the matrices that its indices choose.
Array grouped_matmul(const Call& call) {
  const Array x = call[0];
  const Array choices = call[2];
  require(x.rank() == 2 && call[1].rank() == 3 && choices.rank() == 2,
          "it takes a matrix, a stack of matrices and a matrix of indices");
  const Array weights = call.flag("transB") ? swap_axes(call[1], 1, 2) : call[1];
  require(call.guards().equal(x.size(1), weights.size(1)), x.type(), " does not fit ",
          weights.type());
  // Reading a matrix for one row is this much slower than a product, which reads it for many.
  constexpr int kSlower = 16;
  const Dim groups = weights.size(0);
  Guards& guards = call.guards();
  Array result = x;
  if (guards.less(groups, choices.count()) && guards.less(groups, choices.size(1) * kSlower)) {
    const Array all = dot_general(x, weights, {{1}, {1}});
    const Shape shape{choices.size(0), choices.size(1), weights.size(2)};
    result = widen(take_along_axis(all, broadcast_to(expand_dims(choices, {2}), shape), 1));
  } else {
    result = sum(widen(expand_dims(x, {1, 3})) * widen(take(weights, choices, 0)), {2});
  }
  return cast(call.has(3) ? result + widen(take(call[3], choices, 0)) : result, x.dtype());
}

/// `scores` is [batch, class, ...]. The node's other inputs are the classes and their weights.
Array negative_log_likelihood(const Call& call, const Array& scores) {
  Array targets = call[1];
  Array weights = full(call.graph(), {compute_type(scores.dtype()), targets.shape()}, 1);
  std::optional<Array> ignored;
  if (const auto* index = call.find<std::int64_t>("ignore_index")) {
    ignored = equal(targets, *index);
    targets = where(*ignored, 0, targets);
  }
  if (call.has(2)) weights = widen(take(call[2], targets, 0));
  Array losses =
      -widen(squeeze(take_along_axis(scores, expand_dims(targets, {1}), 1), {1})) * weights;
  if (ignored) {
    losses = where(*ignored, 0, losses);
    weights = where(*ignored, 0, weights);
  }
  const std::string_view mode = call.choice("reduction", {"mean", "sum", "none"});
  const Axes all = axis_range(0, losses.rank());
  if (mode != "none") losses = sum(losses, all);
  return cast(mode == "mean" ? losses / sum(weights, all) : losses, scores.dtype());
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", [](const Call& call) { return position_of(call, Fn::max); }},
      {"ArgMin", [](const Call& call) { return position_of(call, Fn::min); }},
      {"CumProd", [](const Call& call) { return running(call, Fn::mul); }},
      {"CumSum", [](const Call& call) { return running(call, Fn::add); }},
      {"Einsum",
       [](const Call& call) { return einsum(call.get<std::string>("equation"), call.arrays()); }},
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul},
      {"LogCumSumExp",
       [](const Call& call) {
         return cumulative_log_sum_exp(call[0], call.axis(call[0].rank(), 0));
       }},
      {"MatMul", [](const Call& call) { return matmul(call[0], call[1]); }},
      {"NegativeLogLikelihoodLoss",
       [](const Call& call) { return negative_log_likelihood(call, call[0]); }},
      {"SoftmaxCrossEntropyLoss",
       [](const Call& call) {
         const Array scores = log_softmax(call[0], 1);
         return Arrays{negative_log_likelihood(call, scores), scores};
       }},
      {"TopK",
       [](const Call& call) {
         const Top top = top_k(call[0], call.has(1) ? call.dim(1) : call.integer("k"),
                               call.axis(call[0].rank(), -1), call.flag("largest", true));
         return Arrays{top.values, top.positions};
       }},
      reduction("ReduceL1", [](const Array& x, const Axes& axes,
                               bool keep) { return sum(abs(x), axes, keep); }),
      reduction("ReduceL2", [](const Array& x, const Axes& axes,
                               bool keep) { return sqrt(sum(square(as_float(x)), axes, keep)); }),
      reduction("ReduceLogSum", [](const Array& x, const Axes& axes,
                                   bool keep) { return log(sum(as_float(x), axes, keep)); }),
      reduction("ReduceLogSumExp", log_sum_exp),
      reduction("ReduceMax", max),
      reduction("ReduceMean", average),
      reduction("ReduceMin", min),
      reduction("ReduceProd", [](const Array& x, const Axes& axes,
                                 bool keep) { return reduce(Fn::mul, x, axes, keep); }),
      reduction("ReduceSum", sum),
      reduction("ReduceSumSquare", [](const Array& x, const Axes& axes,
                                      bool keep) { return sum(square(x), axes, keep); }),
  };
}

}  // namespace treadle::onnx
