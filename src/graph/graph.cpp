#include "graph/graph.h"

#include "base/hash.h"
#include "base/text.h"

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
  return hash;
}

}  // namespace

ValueId Graph::add_input(TensorType type) {
  return inputs_.emplace_back(add(prim::Input{static_cast<int>(inputs_.size()), std::move(type)}));
}

ValueId Graph::add(Primitive primitive, std::vector<ValueId> operands) {
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const ValueId operand : operands) types.push_back(nodes_.at(operand).type);
  TensorType type = infer_type(primitive, types, *guards_);
  Node node{std::move(primitive), std::move(operands), std::move(type), origin_};

  const std::uint64_t hash = hash_of(node);
  for (auto [it, end] = by_hash_.equal_range(hash); it != end; ++it) {
    const Node& other = nodes_[it->second];
    if (other.operands == node.operands && other.primitive == node.primitive) return it->second;
  }
  by_hash_.emplace(hash, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    text += cat('%', value, ": ", node.type, " = ", node.primitive);
    for (const ValueId operand : node.operands) text += cat(" %", operand);
    text += '\n';
  }
  return cat(text, "return ", graph.outputs(), '\n');
}

}  // namespace treadle
