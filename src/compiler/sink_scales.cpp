#include <cmath>

#include "compiler/passes.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// Removes a constant scale from beneath the views of `factor`, and returns it.
std::optional<Scalar> take_scale(Graph& graph, ValueId& factor) {
  const Node scaled = graph[viewed(graph, factor)];
  if (!scaled.is(Fn::mul) || !is_float(scaled.type.dtype)) return std::nullopt;
  for (const int side : {1, 0}) {
    const auto scale = uniform_value(graph, scaled.operands[side]);
    // An extreme scale may be what keeps the product in range.
    if (!scale || !(std::abs(std::log2(std::abs(scale->to_double()))) <= 6)) continue;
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
    std::vector<Scalar> scales;
    // Unfused, a narrow product would be stored before it is scaled, and could overflow.
    if (context.options.fuse && node.is<prim::Dot>() && node.as<prim::Dot>()->batch > 0) {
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
