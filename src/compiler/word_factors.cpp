#include "compiler/word_factors.h"

#include <algorithm>
#include <ranges>

#include "compiler/fusion.h"
#include "compiler/rewrite.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "tiles/vector_thin.h"

namespace treadle {
namespace {

using ops::Array;

/// Words along so few channels would leave the innermost loop a step or two.
constexpr std::int64_t kMostColours = 4;

/// Whether a view passes the last axis on as it is, whatever its size.
bool keeps_channels(const Node& view) {
  const int last = view.type.rank() - 1;
  if (const auto* transpose = view.as<prim::Transpose>()) return transpose->order[last] == last;
  if (const auto* windows = view.as<prim::Windows>()) return windows->axis + 1 < last;
  return view.is<prim::Pad>() && view.as<prim::Pad>()->axis < last;
}

/// A row-major copy. The barrier keeps it out of the epilogue before it, which would scatter.
Array reordered(const Array& x) {
  return ops::apply(prim::Stored{}, {ops::apply(prim::Barrier{}, {x})});
}

class WordRounder {
 public:
  WordRounder(const Graph& graph, const PassContext& context)
      : graph_(graph),
        context_(context),
        fixed_(find_fixed(graph, context.invariant)),
        layouts_(graph),
        fusion_(form_groups(graph, context)),
        renamed_(graph.size()) {}

  Graph run() {
    // Inputs come first in the new graph.
    for (ValueId number = 0; const ValueId input : graph_.inputs()) renamed_[input] = number++;
    return rewrite(graph_, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
      if (graph_[old].is<prim::Dot>() && takes_patches(old))
        return renamed_[old] = patch_product(out, graph_[old]).id();
      if (graph_[old].is<prim::Dot>() && gains(old)) {
        const prim::Dot& dot = *graph_[old].as<prim::Dot>();
        const Dim spare = spare_of(graph_[old]);
        operands = {rounded_left(out, graph_[old].operands[0], spare).id(),
                    ops::pad({out, operands[1]}, dot.batch + dot.depth - 1, 0, spare).id()};
      }
      return renamed_[old] = out.add(graph_[old].primitive, std::move(operands));
    });
  }

 private:
  Dim spare_of(const Node& product) const {
    const Dim& channels = graph_[product.operands[0]].type.shape.back();
    return round_up(channels, 2) - channels;
  }

  bool gains(ValueId value) const {
    const Node& node = graph_[value];
    const prim::Dot& dot = *node.as<prim::Dot>();
    if (dot.depth == 0 || fixed_[value] ||
        fusion_.groups[fusion_.membership[value].group].attention) {
      return false;
    }
    TensorType right = graph_[node.operands[1]].type;
    right.shape[dot.batch + dot.depth - 1] += spare_of(node);
    if (!fits_bf16_words(dot, right, context_)) return false;
    // Otherwise both factors are rounded at each run, and each element must be used often enough.
    const std::span<const Dim> result = std::span(node.type.shape).subspan(dot.batch);
    const int columns = right.rank() - dot.batch - dot.depth;
    const auto is_long = [](std::span<const Dim> axes) {
      return product(axes).range().max > 2 * kernel::kMostThinRows;
    };
    return fixed_[node.operands[1]] ||
           (is_long(result.last(columns)) && is_long(result.first(result.size() - columns)));
  }

  /// Whether it convolves a few colours with windows that do not overlap. A copy of all those is no
  /// larger than the image, and has one long depth.
  bool takes_patches(ValueId value) const {
    const Node& node = graph_[value];
    const prim::Dot& dot = *node.as<prim::Dot>();
    if (dot.batch != 0 || dot.depth < 2 || fixed_[value] || !fixed_[node.operands[1]]) return false;
    const TensorType& right = graph_[node.operands[1]].type;
    const TensorType flat{right.dtype, {product(std::span(right.shape).first(dot.depth))}};
    const auto count = [&](ValueId of) {
      return graph_.guards().example(product(graph_[of].type.shape));
    };
    return right.shape[dot.depth - 1].value() <= kMostColours &&
           fits_bf16_words({0, 1}, flat, context_) &&
           count(node.operands[0]) <= count(viewed(graph_, node.operands[0]));
  }

  Array patch_product(Graph& out, const Node& node) const {
    const int depth = node.as<prim::Dot>()->depth;
    Array left(out, renamed_[node.operands[0]]);
    Array right(out, renamed_[node.operands[1]]);
    const int rows = left.rank() - depth;
    if (!lies_along_last_axis(node.operands[0])) {
      left = ops::move_axis(left, -1, rows);
      right = ops::move_axis(right, depth - 1, 0);
    }
    left = ops::merge_axes(reordered(ops::cast(left, DType::bf16)), rows, rows + depth);
    return ops::apply(prim::Dot{0, 1},
                      {ops::cast(left, right.dtype()), ops::merge_axes(right, 0, depth)});
  }

  bool lies_along_last_axis(ValueId value) const {
    const Shape& shape = graph_[value].type.shape;
    Axes order = layouts_.order(value);
    std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
    return !order.empty() && order.back() + 1 == std::ssize(shape);
  }

  Array rounded_left(Graph& out, ValueId factor, const Dim& spare) const {
    std::vector chain{factor};
    while (is_view(graph_[chain.back()]) || graph_[chain.back()].is<prim::Pad>())
      chain.push_back(graph_[chain.back()].operands[0]);
    chain.resize(views_above_image(graph_, {chain.begin(), chain.end() - 1}, spare != 0) + 1);
    const auto rounded = [&](ValueId old) { return ops::cast({out, renamed_[old]}, DType::bf16); };

    Array left = ops::pad(rounded(chain.back()), -1, 0, spare);
    if (!lies_along_last_axis(chain.back())) left = reordered(left);
    for (const ValueId view : chain | std::views::reverse | std::views::drop(1)) {
      ops::Arrays operands{left};
      if (graph_[view].is<prim::Pad>()) operands.push_back(rounded(graph_[view].operands[1]));
      left = ops::apply(graph_[view].primitive, operands);
    }
    return ops::cast(left, graph_[factor].type.dtype);
  }

  const Graph& graph_;
  const PassContext& context_;
  std::vector<bool> fixed_;
  Layouts layouts_;
  Fusion fusion_;
  std::vector<ValueId> renamed_;
};

}  // namespace

std::size_t views_above_image(const Graph& graph, std::span<const ValueId> views, bool grows) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (grows && !keeps_channels(graph[views[i]])) break;
    if (graph[views[i]].is<prim::Windows, prim::Pad>()) count = i + 1;
  }
  return count;
}

bool fits_bf16_words(const prim::Dot& dot, const TensorType& right, const PassContext& context) {
  if (!context.target.bf16_dot || dot.depth == 0) return false;
  const Dim& channels = right.shape[dot.batch + dot.depth - 1];
  return context.factor_type(right.dtype) == DType::bf16 && channels % 2 == 0 &&
         channels.range().max > kMostColours;
}

Graph round_to_words(const Graph& graph, const PassContext& context) {
  bool any = false;
  for (ValueId value = 0; value < graph.size() && context.target.bf16_dot && !any; ++value) {
    any =
        graph[value].is<prim::Dot>() && context.factor_type(graph[value].type.dtype) == DType::bf16;
  }
  return any ? WordRounder(graph, context).run() : graph;
}

}  // namespace treadle
