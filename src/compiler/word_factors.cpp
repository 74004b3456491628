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

/// Whether a view passes the last axis on as it is, whatever its size.
bool keeps_channels(const Node& view) {
  const int last = view.type.rank() - 1;
  if (const auto* transpose = view.as<prim::Transpose>()) return transpose->order[last] == last;
  if (const auto* windows = view.as<prim::Windows>()) return windows->axis + 1 < last;
  return view.is<prim::Pad>() && view.as<prim::Pad>()->axis < last;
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
    Dim& channels = right.shape[dot.batch + dot.depth - 1];
    if (channels == 1) return false;
    channels += spare_of(node);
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
    // The barrier keeps a transposition out of the epilogue before it, which would scatter.
    if (!lies_along_last_axis(chain.back()))
      left = ops::apply(prim::Stored{}, {ops::apply(prim::Barrier{}, {left})});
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
  // Small windows over the colours of an image save less than their copy of it costs.
  constexpr std::int64_t kMostColours = 4;
  constexpr std::int64_t kMostShallow = 9 * kMostColours;
  if (!context.target.bf16_dot || dot.depth == 0) return false;
  const std::span<const Dim> depth = std::span(right.shape).subspan(dot.batch, dot.depth);
  return context.factor_type(right.dtype) == DType::bf16 && depth.back() % 2 == 0 &&
         (depth.back().range().max > kMostColours || product(depth).range().max > kMostShallow);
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
