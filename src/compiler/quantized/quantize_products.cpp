#include <algorithm>

#include "compiler/quantized/quantized.h"
#include "compiler/rewrite.h"
#include "ops/views.h"

namespace treadle {

using ops::Array;

bool reads_packed(const Node& node, const std::vector<bool>& packed) {
  return (is_view(node) || node.is<prim::Map, prim::Cast, prim::Bitcast>()) &&
         std::ranges::any_of(node.operands, [&](ValueId v) -> bool { return packed[v]; });
}

bool looks_up_columns(const Graph& graph, const Node& node) {
  constexpr std::int64_t kLeastSize = 32;
  const auto is_large = [](const Dim& size) { return size.constant().value_or(0) >= kLeastSize; };
  const auto* gather = node.as<prim::Gather>();
  return gather != nullptr && gather->follows == Axes{0, prim::kIndexed} &&
         is_float(node.type.dtype) &&
         std::ranges::all_of(graph[node.operands[0]].type.shape, is_large);
}

Array finished_product(const prim::Dot& dot, const Array& left, const Array& right) {
  return ops::composite("product", {left, right}, {{"batch", dot.batch}, {"depth", dot.depth}},
                        [&](const Array& a, const Array& b) { return ops::apply(dot, {a, b}); });
}

Array in_panels(const Array& factor, int width, int terms) {
  const Shape shape = factor.shape();
  const Dim panels = ceil_div(shape[2], width);
  const Array padded = pad(factor, 2, 0, panels * width - shape[2]);
  const Array parts = reshape(padded, {shape[0], shape[1] / terms, terms, panels, width});
  const Array stored =
      ops::apply(prim::Stored{.packed = true}, {transpose(parts, {0, 3, 1, 4, 2})});
  return slice(reshape(transpose(stored, {0, 2, 4, 1, 3}), padded.shape()), 2, 0, shape[2]);
}

Graph quantize_products(const Graph& graph, const PassContext& context) {
  const std::vector<bool> fixed = find_fixed(graph, context.invariant);
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    if (looks_up_columns(graph, graph[old]) && !fixed[old] && fixed[graph[old].operands[0]]) {
      if (const auto found = coded_lookup(*graph[old].as<prim::Gather>(), {out, operands[0]},
                                          {out, operands[1]}, context.target)) {
        return found->id();
      }
    }
    const auto* dot = graph[old].as<prim::Dot>();
    if (dot == nullptr || fixed[old]) return out.add(graph[old].primitive, std::move(operands));
    const Array left(out, operands[0]);
    const Array right(out, operands[1]);
    auto product = integer_product(*dot, left, right, context.target);
    if (!product && fixed[graph[old].operands[1]])
      product = coded_product(*dot, left, right, context.target);
    return product ? product->id() : out.add(*dot, std::move(operands));
  });
}

}  // namespace treadle
