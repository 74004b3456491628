#include <algorithm>
#include <array>
#include <map>

#include "compiler/paired_factor.h"
#include "compiler/passes.h"
#include "compiler/quantized/quantized.h"
#include "compiler/rewrite.h"
#include "compiler/word_factors.h"
#include "ops/views.h"
#include "tiles/pairing.h"
#include "tiles/tiler.h"

namespace treadle {
namespace {

/// The narrow type from which all of a float `value` was widened, or else its own.
DType original_type(const Graph& graph, ValueId value) {
  const Node& node = graph[viewed(graph, value)];
  if (is_float(node.type.dtype) && is_widening(graph, node))
    return graph[node.operands[0]].type.dtype;
  if (!node.is<prim::Concat>()) return node.type.dtype;
  const DType first = original_type(graph, node.operands[0]);
  const auto agrees = [&](ValueId part) { return original_type(graph, part) == first; };
  return std::all_of(node.operands.begin() + 1, node.operands.end(), agrees) ? first
                                                                             : node.type.dtype;
}

/// The type in which a factor is kept. Before AVX2, a CPU is slow to widen f16.
DType storage_of(const Graph& graph, const prim::Dot& dot, ValueId factor,
                 const PassContext& context) {
  const DType allowed = context.factor_type(dot, graph[factor].type);
  const DType original = original_type(graph, factor);
  const bool slow =
      original == DType::f16 && !context.target.is_gpu() && context.target.vector_bytes < 32;
  return allowed == DType::f32 && !slow ? original : allowed;
}

/// The same value as `factor`, as a view of a stored copy in panels. The copy depends on constants
/// alone, so it is made once, when the weights are loaded.
ValueId pack(Graph& graph, const prim::Dot& dot, ValueId factor, std::int64_t rows, bool in_words,
             const PassContext& context) {
  const TensorType type = graph[factor].type;
  const std::span<const Dim> shape = type.shape;
  const Dim batch = product(shape.first(dot.batch));
  const Dim depth = product(shape.subspan(dot.batch, dot.depth));
  const Dim columns = product(shape.subspan(dot.batch + dot.depth));
  const DType storage = storage_of(graph, dot, factor, context);
  const Shape summed(shape.begin() + dot.batch, shape.begin() + dot.batch + dot.depth);
  const bool paired =
      storage == DType::f32 && is_worth_pairing(context.target, rows, summed, columns);
  const Dim width =
      paired ? kernel::pairing::panel_width(context.target)
             : kernel::panel_width(context.target, columns.value(), context.factor_type(dot, type));
  const Dim panels = ceil_div(columns, width);

  const auto then = [&](Primitive primitive) {
    factor = graph.add(std::move(primitive), {factor});
  };
  then(prim::Reshape{{batch, depth, columns}});
  if (const Dim spare = panels * width - columns; spare != 0) {
    factor = graph.add(prim::Pad{2, 0, spare}, {factor, add_filled(graph, {type.dtype, 0}, {})});
  }
  const int terms = in_words ? 2 : 1;
  then(prim::Reshape{{batch, depth / terms, terms, panels, width}});
  then(prim::Transpose{{0, 3, 1, 4, 2}});
  if (paired) {
    factor = expand_dims(packed_for_pairing(ops::squeeze({graph, factor}, {4})), {4}).id();
  } else {
    if (storage != type.dtype) then(prim::Cast{storage});
    then(prim::Stored{.packed = true});
    if (storage != type.dtype) then(prim::Cast{type.dtype});
  }
  then(prim::Transpose{{0, 2, 4, 1, 3}});
  then(prim::Reshape{{batch, depth, panels * width}});
  then(prim::Slice{2, 0, columns, 1});
  then(prim::Reshape{type.shape});
  return factor;
}

/// A CPU loops over the last summed axis innermost. If that is tiny, as the colours of an image
/// are, it goes first instead.
void lengthen_inner_loop(Graph& graph, const prim::Dot& dot, std::vector<ValueId>& factors) {
  const std::vector<std::int64_t> left = graph.guards().example(graph[factors[0]].type.shape);
  if (dot.depth == 1 || left.back() > std::min<std::int64_t>(left.end()[-2], 4)) return;
  const std::array firsts{static_cast<int>(left.size()) - dot.depth, dot.batch};
  for (const int side : {0, 1}) {
    Axes order = axis_range(0, graph[factors[side]].type.rank());
    const auto first = order.begin() + firsts.at(side);
    std::rotate(first, first + dot.depth - 1, first + dot.depth);
    factors[side] = graph.add(prim::Transpose{order}, {factors[side]});
  }
}

using FactorSizes = std::pair<std::vector<std::int64_t>, std::vector<std::int64_t>>;

FactorSizes sizes_of_factors(const Graph& graph, const Node& product) {
  const auto sizes = [&](int side) {
    return graph.guards().example(graph[product.operands[side]].type.shape);
  };
  return {sizes(0), sizes(1)};
}

/// The rows of all the products that have the same sizes, and so are likely to share a kernel.
std::map<FactorSizes, std::int64_t> count_rows(const Graph& graph) {
  std::map<FactorSizes, std::int64_t> rows;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const auto* dot = node.as<prim::Dot>();
    if (dot == nullptr) continue;
    const Shape& left = graph[node.operands[0]].type.shape;
    rows[sizes_of_factors(graph, node)] +=
        graph.guards().example(product(std::span(left).first(left.size() - dot->depth)));
  }
  return rows;
}

}  // namespace

Graph pack_factors(const Graph& graph, const PassContext& context) {
  const std::vector<bool> fixed = find_fixed(graph, context.invariant);
  const auto rows = count_rows(graph);
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const auto* dot = graph[old].as<prim::Dot>();
    if (dot != nullptr && !fixed[old] && fixed[graph[old].operands[1]]) {
      const bool in_words = fits_bf16_words(*dot, out[operands[1]].type, context);
      if (!context.target.is_gpu() && !in_words) lengthen_inner_loop(out, *dot, operands);
      operands[1] = pack(out, *dot, operands[1], rows.at(sizes_of_factors(graph, graph[old])),
                         in_words, context);
    }
    if (looks_up_columns(graph, graph[old]) && !fixed[old] && fixed[graph[old].operands[0]]) {
      // No precision allows a lookup to round.
      const DType storage = storage_of(out, {0, 1}, operands[0], context);
      const bool in_words = fits_bf16_words({0, 1}, out[operands[0]].type, context);
      if (storage == original_type(out, operands[0]) || storage == graph[old].type.dtype)
        operands[0] = pack(out, {0, 1}, operands[0], 0, in_words, context);
    }
    return out.add(graph[old].primitive, std::move(operands));
  });
}

}  // namespace treadle
