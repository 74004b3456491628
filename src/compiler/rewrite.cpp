#include "compiler/rewrite.h"

#include <algorithm>

#include "device/choices.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

bool has_symbols(const Node& node) {
  if (const auto* size = node.as<prim::Size>()) return !size->value.is_constant();
  if (const auto* slice = node.as<prim::Slice>(); slice && !slice->start.is_constant()) return true;
  if (const auto* pad = node.as<prim::Pad>(); pad && !pad->before.is_constant()) return true;
  return !std::ranges::all_of(node.type.shape, &Dim::is_constant);
}

}  // namespace

Graph rewrite(const Graph& graph, const Rule& rule) {
  Graph out(graph.shared_guards());
  std::vector<ValueId> renamed(graph.size(), -1);
  for (const ValueId input : graph.inputs()) {
    out.set_origin(graph[input].origin);
    renamed[input] = out.add_input(graph[input].type);
  }
  const std::vector<bool> live = find_live(graph);
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!live[value] || renamed[value] >= 0) continue;
    std::vector<ValueId> operands = graph[value].operands;
    for (ValueId& operand : operands) operand = renamed[operand];
    out.set_origin(graph[value].origin);
    const Choices::Site site(graph[value].origin);
    renamed[value] = rule(out, value, std::move(operands));
  }
  for (const ValueId output : graph.outputs()) out.add_output(renamed[output]);
  return out;
}

std::vector<std::vector<ValueId>> users_of(const Graph& graph) {
  const std::vector<bool> live = find_live(graph);
  std::vector<std::vector<ValueId>> users(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!live[value]) continue;
    for (const ValueId operand : graph[value].operands) users[operand].push_back(value);
  }
  return users;
}

std::vector<bool> find_fixed(const Graph& graph, const std::vector<bool>& invariant) {
  std::vector<bool> fixed(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const auto* input = node.as<prim::Input>();
    const bool varies = input != nullptr
                            ? invariant.empty() || !invariant[input->number]
                            : node.is<prim::Barrier>() && graph[node.operands[0]].is<prim::Iota>();
    fixed[value] = !varies && !has_results(node.primitive) && !has_symbols(node) &&
                   std::ranges::all_of(node.operands, [&](ValueId v) -> bool { return fixed[v]; });
  }
  return fixed;
}

bool is_view(const Node& node) {
  return node.is<prim::Reshape, prim::Transpose, prim::Broadcast, prim::Slice, prim::Windows,
                 prim::Barrier>();
}

bool is_anchor(const Node& node) {
  return node.is<prim::Dot, prim::Reduce, prim::Scatter, prim::Cumulative, prim::Sort,
                 prim::Fourier, prim::Mix>() ||
         has_results(node.primitive);
}

bool needs_memory(const Primitive& primitive) {
  return has_results(primitive) && !std::holds_alternative<prim::Stepped>(primitive);
}

bool is_packing(const Node& node) {
  return node.is<prim::Stored>() && node.as<prim::Stored>()->packed;
}

bool is_widening(const Graph& graph, const Node& node) {
  if (!node.is<prim::Cast>()) return false;
  const DType from = graph[node.operands[0]].type.dtype;
  return node.type.dtype ==
         (is_integer(from) && bit_width(from) < 32 ? DType::i32 : compute_type(from));
}

ValueId viewed(const Graph& graph, ValueId value) {
  while (is_view(graph[value])) value = graph[value].operands[0];
  return value;
}

ValueId reshaped(const Graph& graph, ValueId value) {
  while (graph[value].is<prim::Reshape>()) value = graph[value].operands[0];
  return value;
}

std::optional<Scalar> uniform_value(const Graph& graph, ValueId value) {
  // Simplifying leaves one view over such a constant, and a walk through all would be quadratic.
  constexpr int kMostViews = 16;
  for (int views = 0; views < kMostViews && is_view(graph[value]); ++views) {
    value = graph[value].operands[0];
  }
  const auto* constant = graph[value].as<prim::Constant>();
  if (constant == nullptr || constant->value.count() != 1) return std::nullopt;
  return constant->value[0];
}

ValueId add_filled(Graph& graph, Scalar element, const Shape& shape) {
  const std::vector<std::int64_t> ones(shape.size(), 1);
  const ValueId one = graph.add(prim::Constant{Literal::of(element.dtype, ones, {&element, 1})});
  return graph[one].type.shape == shape ? one : graph.add(prim::Broadcast{shape}, {one});
}

}  // namespace treadle
