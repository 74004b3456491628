#include "graph/parts.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace treadle {
namespace {

/// Adds a node whose operands have been `renamed`. It has `origin` unless it has its own.
ValueId copy_node(Graph& out, const Node& node, const auto& renamed, const std::string& origin) {
  ensure(!node.is<prim::Input>(), "a part of a graph lacks an input");
  std::vector<ValueId> operands = node.operands;
  for (ValueId& operand : operands) operand = renamed.at(operand);
  out.set_origin(node.origin.empty() ? origin : node.origin);
  return out.add(node.primitive, std::move(operands));
}

}  // namespace

Graph with_inputs_of(const Graph& graph) {
  Graph out(graph.shared_guards());
  for (const ValueId input : graph.inputs()) {
    out.set_origin(graph[input].origin);
    out.add_input(graph[input].type);
  }
  out.set_origin({});
  return out;
}

void mark_ancestors(const Graph& graph, ValueId value, std::vector<bool>& marked) {
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    value = pending.back();
    pending.pop_back();
    if (marked[value]) continue;
    marked[value] = true;
    pending.insert(pending.end(), graph[value].operands.begin(), graph[value].operands.end());
  }
}

void copy_part(Graph& out, const Graph& graph, std::span<const ValueId> wanted, bool effects,
               std::vector<ValueId>& renamed) {
  std::vector<bool> needed(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) needed[value] = renamed[value] >= 0;
  for (const ValueId value : wanted) mark_ancestors(graph, value, needed);
  if (effects) {
    for (const ValueId effect : graph.effects()) mark_ancestors(graph, effect, needed);
  }
  const std::string origin = out.origin();
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!needed[value] || renamed[value] >= 0) continue;
    renamed[value] = copy_node(out, graph[value], renamed, origin);
  }
  out.set_origin(origin);
}

Graph carve(const Graph& graph, std::span<const ValueId> inputs, std::span<const ValueId> outputs) {
  Graph out(graph.shared_guards());
  // Nothing here is as long as the graph, of which many small parts may be taken.
  std::unordered_map<ValueId, ValueId> renamed;
  for (const ValueId input : inputs) {
    out.set_origin(graph[input].origin);
    renamed[input] = out.add_input(graph[input].type);
  }
  std::vector<ValueId> part;
  const auto need = [&](ValueId value) {
    if (renamed.emplace(value, -1).second) part.push_back(value);
  };
  std::ranges::for_each(outputs, need);
  std::ranges::for_each(graph.effects(), need);
  for (std::size_t next = 0; next < part.size();) {
    std::ranges::for_each(graph[part[next++]].operands, need);
  }
  std::ranges::sort(part);
  for (const ValueId value : part) renamed[value] = copy_node(out, graph[value], renamed, {});
  out.set_origin({});
  for (const ValueId output : outputs) out.add_output(renamed[output]);
  return out;
}

}  // namespace treadle
