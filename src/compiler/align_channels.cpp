#include <ranges>

#include "compiler/passes.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// The views that turn a channels-last image into a convolution's left factor, outermost first,
/// and the image. There are no views if `factor` is something else.
struct Patches {
  std::vector<Primitive> views;
  ValueId image;
};

Patches find_patches(const Graph& graph, ValueId factor) {
  Patches patches{{}, factor};
  bool windows = false;
  while (true) {
    const Node& node = graph[patches.image];
    const int last = node.type.rank() - 1;
    const auto* transpose = node.as<prim::Transpose>();
    const auto* sliding = node.as<prim::Windows>();
    if (!(transpose != nullptr && transpose->order[last] == last) &&
        !(sliding != nullptr && sliding->axis + 1 < last)) {
      return windows ? patches : Patches{{}, factor};
    }
    windows = windows || sliding != nullptr;
    patches.views.push_back(node.primitive);
    patches.image = node.operands[0];
  }
}

bool is_padded_input(const Graph& graph, ValueId value) {
  while (is_view(graph[value]) || graph[value].is<prim::Pad>()) value = graph[value].operands[0];
  return graph[value].is<prim::Input>();
}

}  // namespace

Graph align_channels(const Graph& graph, const PassContext& context) {
  if (!context.target.is_gpu()) return graph;
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const auto* dot = graph[old].as<prim::Dot>();
    const Patches patches = dot != nullptr ? find_patches(out, operands[0]) : Patches{};
    if (patches.views.empty() || dot->depth < 2) return out.add(graph[old].primitive, operands);
    const Shape shape = out[operands[0]].type.shape;
    if (product(std::span(shape).last(dot->depth)) == shape.back()) return out.add(*dot, operands);

    const TensorType image = out[patches.image].type;
    const std::int64_t channels = image.shape.back().constant().value_or(0);
    const int chunk =
        context.target.vector_bytes / byte_width(context.factor_type(*dot, out[operands[1]].type));
    const Dim spare = round_up(channels, channels <= 4 ? std::min(chunk, 4) : chunk) - channels;
    if (spare == 0 && !is_padded_input(out, patches.image)) return out.add(*dot, operands);

    const ValueId zero = add_filled(out, {image.dtype, 0}, {});
    ValueId left = out.add(prim::Pad{image.rank() - 1, 0, spare}, {patches.image, zero});
    left = out.add(prim::Stored{}, {left});
    for (const Primitive& view : patches.views | std::views::reverse) left = out.add(view, {left});
    const int last_depth = dot->batch + dot->depth - 1;
    return out.add(*dot, {left, out.add(prim::Pad{last_depth, 0, spare}, {operands[1], zero})});
  });
}

}  // namespace treadle
