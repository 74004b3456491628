#include "compiler/quantized/decode_ahead.h"

#include "compiler/quantized/quantized.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

constexpr std::int64_t kFewestRowsAhead = 192;
/// Bounds the scratch memory, which a vocabulary's matrix would dominate.
constexpr std::int64_t kMostWeightsAhead = std::int64_t{1} << 27;

/// The same value as `factor`, as a view of a copy that has the depth last, as packed floats do.
ValueId copied(Graph& graph, ValueId factor, DType storage) {
  const TensorType type = graph[factor].type;
  const auto then = [&](Primitive primitive) {
    factor = graph.add(std::move(primitive), {factor});
  };
  const prim::Transpose swap{{1, 0}};
  then(swap);
  if (storage != type.dtype) then(prim::Cast{storage});
  then(prim::Stored{});
  if (storage != type.dtype) then(prim::Cast{type.dtype});
  then(swap);
  return factor;
}

}  // namespace

Graph decode_ahead(const Graph& graph, const PassContext& context) {
  if (context.target.matrix == Target::Matrix::none) return graph;
  std::vector<bool> packed(graph.size());
  std::vector<bool> coded(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    packed[value] = is_packing(node) || reads_packed(node, packed);
    coded[value] = packed[value] && (node.is<prim::Map>() || coded[node.operands[0]]);
  }
  const auto count = [&](ValueId value) {
    return graph.guards().example(product(graph[value].type.shape));
  };
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    if (node.is<prim::Dot>() && *node.as<prim::Dot>() == prim::Dot{0, 1} &&
        coded[node.operands[1]]) {
      const TensorType& right = graph[node.operands[1]].type;
      const DType storage = context.factor_type(*node.as<prim::Dot>(), right);
      if (right.rank() == 2 && is_float(storage) && compute_type(storage) != storage &&
          count(old) >= kFewestRowsAhead * graph.guards().example(right.shape[1]) &&
          count(node.operands[1]) <= kMostWeightsAhead) {
        operands[1] = copied(out, operands[1], storage);
      }
    }
    return out.add(node.primitive, std::move(operands));
  });
}

}  // namespace treadle
