#include "ops/logarithms.h"

#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

/// What `value` is computed from by reshapes and casts.
Node source_of(const Graph& graph, ValueId value) {
  while (graph[value].is<prim::Reshape, prim::Cast>()) value = graph[value].operands[0];
  return graph[value];
}

}  // namespace

Array log_sum_exp_shifted(const Array& x, const Axes& axes, bool keep_dims) {
  // The largest terms are counted apart, since beside their 1 the others would be rounded away.
  const Array largest = equal(x, 0);
  const Array ties = sum(cast(largest, x.dtype()), axes, keep_dims) - 1;
  return log1p(sum(where(largest, x, exp(x)), axes, keep_dims) + ties);
}

Array precise_log(const Array& x) {
  Graph& graph = x.graph();
  const Node total = source_of(graph, x.id());
  if (!total.is<prim::Reduce>()) return log(x);
  const Node terms = source_of(graph, total.operands[0]);
  if (!terms.is(Fn::exp) || terms.type.dtype != x.dtype() ||
      terms.type.shape != graph[total.operands[0]].type.shape ||
      !graph[terms.operands[0]].is(Fn::sub)) {
    return log(x);
  }
  // Equal nodes are merged, so spelling it out again finds `x` if that is what it is.
  const Array logits(graph, graph[terms.operands[0]].operands[0]);
  const Axes& axes = total.as<prim::Reduce>()->axes;
  const bool keep = x.rank() == logits.rank();
  const Array shifted = logits - cast(max(widen(logits), axes, kKeepDims), x.dtype());
  if (cast(sum(widen(exp(shifted)), axes, keep), x.dtype()).id() != x.id()) return log(x);
  return cast(log_sum_exp_shifted(widen(shifted), axes, keep), x.dtype());
}

Array cumulative_log_sum_exp(const Array& x, int axis) {
  Graph& graph = x.graph();
  const Array steps = move_axis(widen(x), axis, 0);
  TensorType row = steps.type();
  row.shape.erase(row.shape.begin());
  // The state is the largest term so far, and the sum of the others relative to it.
  const Subgraph body = trace(graph, {row, row, row}, [](Graph&, const Arrays& in) {
    const Array ratio = where(equal(in[2], in[0]), 1, exp(-abs(in[2] - in[0])));
    const Array largest = maximum(in[0], in[2]);
    const Array rest = where(in[2] > in[0], (in[1] + 1) * ratio, in[1] + ratio);
    return Arrays{largest, rest, largest + log1p(rest)};
  });
  const Array lowest =
      broadcast_to(constant(graph, Scalar::identity(Fn::max, row.dtype)), row.shape);
  const Arrays results =
      apply_all(graph, prim::Scan{body, steps.size(0), 0, 2}, {lowest, full(graph, row, 0), steps});
  return cast(move_axis(results[2], 0, axis), x.dtype());
}

}  // namespace treadle::ops
