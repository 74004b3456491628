#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// The most elements that one step combines into one result.
constexpr std::int64_t kLongest = 1 << 16;
constexpr std::int64_t kChunk = 1 << 12;

ValueId reduce_in_steps(Graph& graph, const prim::Reduce& reduce, ValueId value) {
  const Shape shape = graph[value].type.shape;
  Dim count = 1;
  for (const int axis : reduce.axes) count *= shape[axis];
  if (!graph.guards().less(kLongest, count)) return graph.add(reduce, {value});

  if (reduce.axes.size() > 1) {
    // The leading axes wait for the second step.
    auto first = reduce.axes.end() - 1;
    for (Dim inner = shape[*first];
         first - 1 != reduce.axes.begin() && graph.guards().example(inner) < kChunk / 8;) {
      inner *= shape[*--first];
    }
    const ValueId partial = reduce_in_steps(graph, {reduce.fn, {first, reduce.axes.end()}}, value);
    return reduce_in_steps(graph, {reduce.fn, {reduce.axes.begin(), first}}, partial);
  }

  const int axis = reduce.axes[0];
  const ValueId identity =
      add_filled(graph, Scalar::identity(reduce.fn, graph[value].type.dtype), {});
  Shape chunked = shape;
  chunked[axis] = ceil_div(count, kChunk);
  Shape partials = chunked;
  chunked.insert(chunked.begin() + axis + 1, kChunk);
  value = graph.add(prim::Pad{axis, 0, round_up(count, kChunk) - count}, {value, identity});
  value = graph.add(prim::Reshape{chunked}, {value});
  value = graph.add(prim::Reduce{reduce.fn, {axis + 1}}, {value});
  return reduce_in_steps(graph, reduce, graph.add(prim::Reshape{partials}, {value}));
}

}  // namespace

Graph split_reductions(const Graph& graph, const PassContext& /*context*/) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const auto* reduce = graph[old].as<prim::Reduce>();
    if (reduce == nullptr) return out.add(graph[old].primitive, std::move(operands));
    // Partial results keep the compute type.
    const DType dtype = graph[old].type.dtype;
    if (compute_type(dtype) == dtype) return reduce_in_steps(out, *reduce, operands[0]);
    const ValueId wide = out.add(prim::Cast{compute_type(dtype)}, {operands[0]});
    const ValueId result = reduce_in_steps(out, *reduce, wide);
    return out[result].operands[0] == wide ? out.add(*reduce, std::move(operands))
                                           : out.add(prim::Cast{dtype}, {result});
  });
}

}  // namespace treadle
