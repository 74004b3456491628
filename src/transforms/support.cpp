#include "transforms/support.h"

#include "graph/parts.h"
#include "graph/subgraphs.h"

namespace treadle::transforms {

Mask given(const Tangents& arrays) {
  Mask mask;
  for (const Tangent& array : arrays) mask.push_back(array.has_value());
  return mask;
}

Arrays present(const Tangents& arrays) {
  Arrays some;
  for (const Tangent& array : arrays) {
    if (array) some.push_back(*array);
  }
  return some;
}

Tangents placed(const Arrays& arrays, const Mask& mask) {
  Tangents all(mask.size());
  std::size_t next = 0;
  for (std::size_t i = 0; i < mask.size(); ++i) {
    if (mask[i]) all[i] = arrays.at(next++);
  }
  return all;
}

Ids ids_of(const Arrays& arrays) {
  Ids ids;
  for (const Array& array : arrays) ids.push_back(array.id());
  return ids;
}

Arrays arrays_of(Graph& graph, const Ids& ids) {
  Arrays arrays;
  for (const ValueId id : ids) arrays.emplace_back(graph, id);
  return arrays;
}

Arrays add_node(Graph& graph, const Primitive& primitive, const Arrays& operands) {
  if (has_results(primitive)) return ops::apply_all(graph, primitive, operands);
  return {Array(graph, graph.add(primitive, ids_of(operands)))};
}

const CallRules& rules_of(const Primitive& primitive) {
  static const CallRules kNone;
  const CallRules* rules = nullptr;
  if (const auto* call = std::get_if<prim::Call>(&primitive)) rules = call->rules.get();
  if (const auto* composite = std::get_if<prim::Composite>(&primitive)) {
    rules = composite->rules.get();
  }
  return rules != nullptr ? *rules : kNone;
}

Mask ancestors(const Graph& f, const Ids& wanted, const Mask& stops) {
  Mask needed(f.size());
  for (const ValueId id : wanted) needed[id] = true;
  for (ValueId id = f.size() - 1; id >= 0; --id) {
    if (!needed[id] || stops[id]) continue;
    for (const ValueId operand : f[id].operands) needed[operand] = true;
  }
  return needed;
}

Arrays replay(Graph& graph, const Graph& f, const Ids& known, const Arrays& arrays,
              const Ids& wanted) {
  Ids renamed(f.size(), -1);
  for (std::size_t i = 0; i < known.size(); ++i) renamed[known[i]] = arrays[i].id();
  copy_part(graph, f, wanted, /*effects=*/false, renamed);
  Arrays results;
  for (const ValueId id : wanted) results.emplace_back(graph, renamed[id]);
  return results;
}

Subgraph extract(const Graph& f, const Ids& inputs, const Ids& outputs, const Ids& effects) {
  return ops::trace(f, f.types(inputs), [&](Graph& graph, const Arrays& arguments) {
    return part(replay(graph, f, inputs, arguments, joined(outputs, effects)), 0, outputs.size());
  });
}

}  // namespace treadle::transforms
