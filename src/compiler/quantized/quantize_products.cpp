#include <algorithm>
#include <map>

#include "compiler/excerpt.h"
#include "compiler/quantized/quantized.h"
#include "compiler/quantized/seen.h"
#include "compiler/rewrite.h"
#include "graph/parts.h"
#include "graph/subgraphs.h"
#include "ops/views.h"

namespace treadle {

using ops::Array;

namespace {

/// Rewrites the products and lookups that read coded weights. Each becomes a composite that holds
/// all the decoding, which spares later passes its many nodes. Layers share their bodies.
class CodedReaders {
 public:
  explicit CodedReaders(const PassContext& context) : context_(context) {}

  std::optional<ValueId> product(Graph& graph, const std::vector<ValueId>& factors) {
    // Activations bring their last steps along, if those make them of bytes and scales.
    std::vector<ValueId> leaves{factors[0]};
    if (const auto parts = match_quantized(graph, factors[0]); parts && parts->scale) {
      leaves = {parts->scale->source()};
      if (parts->codes.node().type.dtype == DType::i8) leaves.push_back(parts->codes.source());
    }
    return rewritten(graph, "product", factors, leaves, coded_product);
  }

  std::optional<ValueId> lookup(Graph& graph, const std::vector<ValueId>& operands) {
    return rewritten(graph, "lookup", operands, {operands[1]}, coded_lookup);
  }

 private:
  std::optional<ValueId> rewritten(Graph& graph, const std::string& name,
                                   std::span<const ValueId> operands,
                                   const std::vector<ValueId>& leaves, const auto& rewrite) {
    const Excerpt excerpt(graph, operands, [&](ValueId value) {
      const Node& node = graph[value];
      if (node.is<prim::Constant>()) return !uniform_value(graph, value);
      return std::ranges::count(leaves, value) > 0 || is_anchor(node) ||
             node.is<prim::Input, prim::Result, prim::Composite, prim::Stored>();
    });
    const auto [entry, is_new] = bodies_.try_emplace(name + excerpt.form);
    if (is_new) {
      const Graph given = excerpt.copy(graph, graph.shared_guards(), /*with_origins=*/false);
      Graph body = with_inputs_of(given);
      const std::vector<ValueId> in = inline_graph(body, given, body.inputs());
      if (const auto result = rewrite(Array(body, in[0]), Array(body, in[1]), context_.target)) {
        body.add_output(result->id());
        entry->second = std::make_shared<const Graph>(simplify(body, context_));
      }
    }
    if (!entry->second) return std::nullopt;
    return graph.add(prim::Composite{name, {}, entry->second}, excerpt.leaves);
  }

  const PassContext& context_;
  std::map<std::string, Subgraph> bodies_;  ///< Null where the weights are not coded.
};

}  // namespace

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
  CodedReaders coded(context);
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    std::optional<ValueId> result;
    if (const auto* dot = node.as<prim::Dot>(); dot != nullptr && !fixed[old]) {
      if (const auto product =
              integer_product(*dot, {out, operands[0]}, {out, operands[1]}, context.target)) {
        return product->id();
      }
      // A convolution uses each weight too often to gain, and would lose its own fast forms.
      if (*dot == prim::Dot{0, 1} && fixed[node.operands[1]]) result = coded.product(out, operands);
    } else if (looks_up_columns(graph, node) && !fixed[old] && fixed[node.operands[0]]) {
      result = coded.lookup(out, operands);
    }
    return result ? *result : out.add(node.primitive, std::move(operands));
  });
}

}  // namespace treadle
