#include <cmath>

#include "compiler/passes.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// The element of a value that repeats a moderate constant. An extreme scale may be what keeps a
/// product in range.
std::optional<Scalar> moderate_scale(const Graph& graph, ValueId value) {
  const auto scale = uniform_value(graph, value);
  const bool moderate =
      scale && is_float(scale->dtype) && std::abs(std::log2(std::abs(scale->to_double()))) <= 6;
  return moderate ? scale : std::nullopt;
}

bool is_batched_product(const Node& node) {
  return node.is<prim::Dot>() && node.as<prim::Dot>()->batch > 0;
}

/// Removes a constant scale from beneath the views of `factor`, and returns it.
std::optional<Scalar> take_scale(Graph& graph, ValueId& factor) {
  const Node scaled = graph[viewed(graph, factor)];
  if (!scaled.is(Fn::mul)) return std::nullopt;
  for (const int side : {1, 0}) {
    const auto scale = moderate_scale(graph, scaled.operands[side]);
    if (!scale) continue;
    std::vector<Primitive> views;
    for (; is_view(graph[factor]); factor = graph[factor].operands[0]) {
      views.push_back(graph[factor].primitive);
    }
    factor = scaled.operands[1 - side];
    for (; !views.empty(); views.pop_back()) factor = graph.add(views.back(), {factor});
    return scale;
  }
  return std::nullopt;
}

}  // namespace

Graph sink_scales(const Graph& graph, const PassContext& context) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    // Scores are divided by the root of their depth, and a division takes as long as a dozen terms.
    if (node.is(Fn::div) && node.type.dtype == DType::f32 &&
        is_batched_product(graph[node.operands[0]])) {
      if (const auto divisor = moderate_scale(out, operands[1])) {
        const Scalar inverse = Scalar::of(DType::f32, 1 / divisor->to_double());
        return out.add(prim::Map{Fn::mul},
                       {operands[0], add_filled(out, inverse, node.type.shape)});
      }
    }
    std::vector<Scalar> scales;
    // Unfused, a narrow product would be stored before it is scaled, and could overflow.
    if (context.options.fuse && is_batched_product(node)) {
      for (ValueId& factor : operands) {
        if (const auto scale = take_scale(out, factor)) scales.push_back(*scale);
      }
    }
    ValueId result = out.add(node.primitive, std::move(operands));
    for (const Scalar scale : scales) {
      result = out.add(prim::Map{Fn::mul}, {result, add_filled(out, scale, node.type.shape)});
    }
    return result;
  });
}

}  // namespace treadle
