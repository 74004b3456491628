#include "compiler/excerpt.h"

#include <unordered_map>
#include <utility>

#include "base/text.h"

namespace treadle {

Excerpt::Excerpt(const Graph& graph, std::span<const ValueId> roots,
                 const std::function<bool(ValueId)>& is_leaf)
    : roots(roots.begin(), roots.end()) {
  std::unordered_map<ValueId, std::size_t> numbers;
  const auto add = [&](ValueId value, bool leaf) {
    const Node& node = graph[value];
    numbers[value] = values.size();
    values.push_back(value);
    append(form, node.type);
    if (leaf) return leaves.push_back(value);
    form += to_string(node.primitive);
    if (const auto* constant = node.as<prim::Constant>()) form += cat('=', constant->value[0].bits);
    for (const ValueId operand : node.operands) form += cat(' ', numbers.at(operand));
  };
  for (const ValueId root : roots) {
    // Each value on the path, with the number of its operands that were visited.
    for (std::vector<std::pair<ValueId, std::size_t>> path{{root, 0}}; !path.empty();) {
      auto& [value, visited] = path.back();
      if (numbers.contains(value)) {
        path.pop_back();
      } else if (const bool leaf = is_leaf(value);
                 leaf || visited == graph[value].operands.size()) {
        add(value, leaf);
        form += ';';
      } else {
        path.emplace_back(graph[value].operands[visited++], 0);
      }
    }
    form += cat('^', numbers.at(root), ';');
  }
}

Graph Excerpt::copy(const Graph& graph, std::shared_ptr<Guards> guards, bool with_origins) const {
  Graph out(std::move(guards));
  std::unordered_map<ValueId, ValueId> renamed;
  auto leaf = leaves.begin();
  for (const ValueId value : values) {
    const Node& node = graph[value];
    if (with_origins) out.set_origin(node.origin);
    if (leaf != leaves.end() && *leaf == value) {
      renamed[*leaf++] = out.add_input(node.type);
      continue;
    }
    std::vector<ValueId> operands = node.operands;
    for (ValueId& operand : operands) operand = renamed.at(operand);
    renamed[value] = out.add(node.primitive, std::move(operands));
  }
  for (const ValueId root : roots) out.add_output(renamed.at(root));
  return out;
}

}  // namespace treadle
