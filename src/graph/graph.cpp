#include "graph/graph.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "graph/subgraphs.h"
#include "treadle/interruption.h"

namespace treadle {
namespace {

std::uint64_t hash_of(const Node& node) {
  std::uint64_t hash = mix(node.primitive.index(), static_cast<std::uint64_t>(node.type.dtype));
  for (const ValueId operand : node.operands) hash = mix(hash, operand);
  for (const Dim& size : node.type.shape) hash = mix(hash, size.hash());
  if (const auto* constant = node.as<prim::Constant>()) hash = mix(hash, constant->value.hash());
  if (const auto* size = node.as<prim::Size>()) hash = mix(hash, size->value.hash());
  if (const auto* slice = node.as<prim::Slice>()) hash = mix(hash, slice->start.hash());
  if (const auto* input = node.as<prim::Input>()) hash = mix(hash, input->number);
  if (const auto* result = node.as<prim::Result>()) hash = mix(hash, result->number);
  if (const auto* host = node.as<prim::Host>())
    hash = mix(hash, std::hash<const void*>()(host->function.get()));
  return hash;
}

std::string listing(const Graph& graph, const std::string& indent) {
  std::string text;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    text += cat(indent, '%', value, ": ", node.type, " = ", node.primitive);
    for (const ValueId operand : node.operands) text += cat(" %", operand);
    text += '\n';
    for (const Subgraph& inner : subgraphs_of(node.primitive))
      text += listing(*inner, indent + "  ");
  }
  return cat(text, indent, "return ", graph.outputs(), '\n');
}

}  // namespace

ValueId Graph::add_input(TensorType type) {
  return inputs_.emplace_back(add(prim::Input{static_cast<int>(inputs_.size()), std::move(type)}));
}

ValueId Graph::add(Primitive primitive, std::vector<ValueId> operands) {
  Interruption::check();  // Every stage of the compiler comes by here.
  TensorType type = infer_type(primitive, types(operands), *guards_);
  if (is_narrow(type.dtype)) {
    fail(ErrorKind::argument, "only an ONNX model's inputs, outputs and weights can hold ",
         type.dtype, ". Convert it to a wider type first");
  }
  Node node{std::move(primitive), std::move(operands), std::move(type), origin_};

  if (has_effect(node.primitive)) {
    effects_.push_back(size());
  } else {
    const std::uint64_t hash = hash_of(node);
    for (auto [it, end] = by_hash_.equal_range(hash); it != end; ++it) {
      const Node& other = nodes_[it->second];
      if (other.operands == node.operands && other.primitive == node.primitive) return it->second;
    }
    by_hash_.emplace(hash, size());
  }
  nodes_.push_back(std::move(node));
  return size() - 1;
}

std::vector<ValueId> Graph::add_results(Primitive primitive, std::vector<ValueId> operands) {
  const ValueId node = add(std::move(primitive), std::move(operands));
  std::vector<ValueId> results;
  for (TensorType& type : result_types(nodes_[node].primitive)) {
    results.push_back(add(prim::Result{static_cast<int>(results.size()), std::move(type)}, {node}));
  }
  return results;
}

std::vector<TensorType> Graph::types(std::span<const ValueId> values) const {
  std::vector<TensorType> types;
  types.reserve(values.size());
  for (const ValueId value : values) types.push_back(nodes_.at(value).type);
  return types;
}

std::vector<bool> find_live(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const ValueId output : graph.outputs()) live[output] = true;
  for (const ValueId effect : graph.effects()) live[effect] = true;
  for (ValueId value = graph.size() - 1; value >= 0; --value) {
    if (!live[value]) continue;
    for (const ValueId operand : graph[value].operands) live[operand] = true;
  }
  return live;
}

std::string to_string(const Graph& graph) { return listing(graph, ""); }

}  // namespace treadle
