#include "compiler/narrow_factors.h"

#include <algorithm>

#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// Below so many products for each element, the copy would cost more than it saves.
constexpr std::int64_t kFewestUses = 256;

/// The views that lead from a value to `factor`, from the last, and then that value.
std::vector<ValueId> views_of(const Graph& graph, ValueId factor) {
  std::vector chain{factor};
  while (is_view(graph[chain.back()])) chain.push_back(graph[chain.back()].operands[0]);
  return chain;
}

ValueId from_narrow_copy(Graph& graph, ValueId factor, DType narrow) {
  std::vector<ValueId> chain = views_of(graph, factor);
  const ValueId copy = graph.add(prim::Stored{}, {graph.add(prim::Cast{narrow}, {chain.back()})});
  factor = graph.add(prim::Cast{DType::f32}, {copy});
  for (chain.pop_back(); !chain.empty(); chain.pop_back())
    factor = graph.add(graph[chain.back()].primitive, {factor});
  return factor;
}

}  // namespace

std::vector<bool> find_carried(const Graph& graph, const std::vector<bool>& constant) {
  std::vector<bool> follows(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const auto passes = [&](ValueId operand) -> bool { return follows[operand]; };
    follows[value] = (node.is<prim::Input>() && !constant[value]) ||
                     (node.is<prim::Map>() && std::ranges::any_of(node.operands, passes));
  }
  std::vector<bool> carried(graph.size());
  for (const ValueId output : graph.outputs()) carried[output] = follows[output];
  for (ValueId value = graph.size() - 1; value >= 0; --value) {
    if (!carried[value]) continue;
    for (const ValueId operand : graph[value].operands) carried[operand] = follows[operand];
  }
  return carried;
}

Graph narrow_factors(const Graph& graph, const PassContext& context) {
  if (!context.target.is_gpu() || context.options.precision == DType::f32) return graph;
  const std::vector<bool> carried = find_carried(graph, std::vector<bool>(graph.size()));
  const auto count = [&](ValueId value) {
    return graph.guards().example(product(graph[value].type.shape));
  };
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    const auto* dot = node.as<prim::Dot>();
    if (dot == nullptr) return out.add(node.primitive, std::move(operands));
    const TensorType& right = graph[node.operands[1]].type;
    const DType narrow = context.factor_type(*dot, right);
    const std::int64_t depth =
        graph.guards().example(product(std::span(right.shape).subspan(dot->batch, dot->depth)));
    for (const int side : {0, 1}) {
      const ValueId source = viewed(graph, node.operands[side]);
      if (narrow != right.dtype && carried[source] &&
          count(old) * depth >= kFewestUses * count(source)) {
        operands[side] = from_narrow_copy(out, operands[side], narrow);
      }
    }
    return out.add(*dot, std::move(operands));
  });
}

}  // namespace treadle
