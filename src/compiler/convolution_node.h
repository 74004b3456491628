#pragma once

#include "compiler/composites.h"
#include "compiler/quantized/quantized.h"
#include "ops/convolution.h"

namespace treadle {

/// A "conv" composite, as the passes that choose its method see it.
struct ConvolutionNode {
  Shape filter;
  Shape result;
  ops::Sliding sliding;
  std::int64_t groups;

  /// There is none unless it is one in f32, whose padding crops nothing.
  static std::optional<ConvolutionNode> of(const Graph& graph, const Node& node) {
    if (!is_composite(node, "conv") || node.type.dtype != DType::f32) return std::nullopt;
    const auto& pads = attribute<ops::Ints>(node, "pads");
    const Shape& filter = graph[node.operands[1]].type.shape;
    if (std::ranges::min(pads) < 0 || !std::ranges::all_of(filter, &Dim::is_constant))
      return std::nullopt;
    const auto middle = pads.begin() + std::ssize(pads) / 2;
    return ConvolutionNode{filter,
                           node.type.shape,
                           {attribute<ops::Ints>(node, "strides"),
                            attribute<ops::Ints>(node, "dilations"),
                            {pads.begin(), middle},
                            {middle, pads.end()}},
                           attribute<std::int64_t>(node, "groups")};
  }

  int rank() const { return static_cast<int>(filter.size()) - 2; }
  std::int64_t window(int axis) const { return filter[2 + axis].value(); }
};

/// Whether a later pass will make a product of integers of it.
inline bool convolves_integers(const Graph& graph, const Node& conv) {
  return is_quantized(graph, conv.operands[0]) && is_quantized(graph, conv.operands[1]);
}

}  // namespace treadle
