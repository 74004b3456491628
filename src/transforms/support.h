#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "base/error.h"
#include "transforms/transforms.h"

/// What the transforms share: lists, walks over graphs, and cutting graphs apart.
namespace treadle::transforms {

using Ids = std::vector<ValueId>;
using Types = std::vector<TensorType>;

template <class T, class... Rest>
std::vector<T> joined(std::vector<T> first, const Rest&... rest) {
  (first.insert(first.end(), rest.begin(), rest.end()), ...);
  return first;
}

/// The items from `begin` up to `end`.
template <class T>
std::vector<T> part(const std::vector<T>& items, std::size_t begin, std::size_t end) {
  return {items.begin() + static_cast<std::ptrdiff_t>(begin),
          items.begin() + static_cast<std::ptrdiff_t>(end)};
}
template <class T>
std::vector<T> from(const std::vector<T>& items, std::size_t begin) {
  return part(items, begin, items.size());
}

/// The items whose place in `mask` is `wanted`.
template <class T>
std::vector<T> picked(const std::vector<T>& items, const Mask& mask, bool wanted = true) {
  std::vector<T> some;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (mask[i] == wanted) some.push_back(items[i]);
  }
  return some;
}

inline int count(const Mask& mask) { return static_cast<int>(std::ranges::count(mask, true)); }
inline bool any(const Mask& mask) { return count(mask) != 0; }

/// Which of the arrays are there, and those.
Mask given(const Tangents& arrays);
Arrays present(const Tangents& arrays);
/// The inverse: the `arrays` at the places of `mask`.
Tangents placed(const Arrays& arrays, const Mask& mask);

Ids ids_of(const Arrays& arrays);
Arrays arrays_of(Graph& graph, const Ids& ids);

/// Adds a node, and gives its one result or its several.
Arrays add_node(Graph& graph, const Primitive& primitive, const Arrays& operands);

/// The rules of a composite or a call. Those of any other node are empty.
const CallRules& rules_of(const Primitive& primitive);

/// Gives the nodes that are added to a graph an origin, until it goes out of scope.
class Origin {
 public:
  Origin(Graph& graph, const std::string& origin) : graph_(graph), outer_(graph.origin()) {
    if (!origin.empty()) graph.set_origin(origin);
  }
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  ~Origin() { graph_.set_origin(std::move(outer_)); }

 private:
  Graph& graph_;
  std::string outer_;
};

/// Refuses to transform the node that is being added to `graph`, and says where it came from.
template <class... Parts>
[[noreturn]] void refuse(const Graph& graph, const Parts&... parts) {
  fail(ErrorKind::argument, graph.origin(), graph.origin().empty() ? "" : ": ", parts...);
}

/// Runs through the live nodes of `f` with a `Value` for each array. `rule` takes a node's id and
/// the values of its operands, and gives those of its results.
template <class Value, class Rule>
std::vector<Value> interpret(Graph& graph, const Graph& f, const std::vector<Value>& inputs,
                             const Rule& rule) {
  ensure(&graph != &f && inputs.size() == f.inputs().size(), "the operands do not fit the graph");
  const std::vector<bool> live = find_live(f);
  std::vector<std::vector<Value>> values(f.size());
  for (ValueId id = 0; id < f.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = f[id];
    if (const auto* input = node.as<prim::Input>()) {
      values[id] = {inputs[input->number]};
    } else if (const auto* result = node.as<prim::Result>()) {
      values[id] = {values[node.operands[0]][result->number]};
    } else {
      std::vector<Value> operands;
      operands.reserve(node.operands.size());
      for (const ValueId operand : node.operands) operands.push_back(values[operand][0]);
      const Origin origin(graph, node.origin);
      values[id] = rule(id, operands);
    }
  }
  std::vector<Value> outputs;
  outputs.reserve(f.outputs().size());
  for (const ValueId output : f.outputs()) outputs.push_back(values[output][0]);
  return outputs;
}

/// Marks the nodes that compute `wanted`, going no further back than those marked in `stops`.
Mask ancestors(const Graph& f, const Ids& wanted, const Mask& stops);

/// Adds to `graph` what computes the values `wanted` of `f`, where its values `known` are `arrays`.
/// Gives an array for each, or a placeholder for a node with several results.
Arrays replay(Graph& graph, const Graph& f, const Ids& known, const Arrays& arrays,
              const Ids& wanted);

/// The part of `f` that computes `outputs` from `inputs`, and runs `effects`.
Subgraph extract(const Graph& f, const Ids& inputs, const Ids& outputs, const Ids& effects = {});

}  // namespace treadle::transforms
