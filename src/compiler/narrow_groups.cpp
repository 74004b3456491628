#include "compiler/narrow_groups.h"

#include "compiler/convolution_node.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"

namespace treadle {
namespace {

/// The inputs of a vector of outputs must lie within two vectors, to be a permutation of those.
bool has_narrow_groups(const ConvolutionNode& conv, const Target& target) {
  const int lanes = target.vector_bytes / 4;
  const std::int64_t outputs = conv.filter[0].value() / conv.groups;
  return outputs > 1 && outputs < lanes && lanes % outputs == 0 && conv.groups * outputs >= lanes &&
         conv.filter[1].value() <= 2 * outputs;
}

ops::Array across_groups(const ops::Array& image, const ops::Array& weight,
                         const ConvolutionNode& conv) {
  const Shape window(conv.filter.begin() + 2, conv.filter.end());
  // Both are [..., window..., input of the group, output].
  ops::Array seen = move_axis(patches(image, window, conv.sliding, 0), 1, -1);
  seen = swap_axes(split_axis(seen, -1, {conv.groups, conv.filter[1]}), -1, -2);
  seen = repeat(seen, -1, conv.filter[0] / conv.groups);
  const ops::Array filter =
      ops::apply(prim::Stored{}, {move_axis(move_axis(weight, 1, -1), 0, -1)});
  return move_axis(sum(seen * filter, axis_range(conv.rank() + 1, seen.rank() - 1)), -1, 1);
}

}  // namespace

Graph span_narrow_groups(const Graph& graph, const PassContext& context) {
  if (context.target.is_gpu()) return graph;
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    const auto conv = ConvolutionNode::of(graph, node);
    if (!conv || !has_narrow_groups(*conv, context.target) || convolves_integers(graph, node))
      return out.add(node.primitive, std::move(operands));
    // Whatever does not come from another convolution would be channels-first.
    ops::Array image(out, operands[0]);
    if (out[viewed(out, image.id())].is<prim::Input>())
      image = move_axis(ops::apply(prim::Stored{}, {move_axis(image, 1, -1)}), -1, 1);
    return across_groups(image, {out, operands[1]}, *conv).id();
  });
}

}  // namespace treadle
