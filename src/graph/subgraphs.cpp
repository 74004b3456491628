#include "graph/subgraphs.h"

#include <algorithm>

#include "base/error.h"

namespace treadle {
namespace {

/// Visits each subgraph of a primitive, which may be const.
void each_subgraph(auto& primitive, const auto& visit) {
  if (auto* composite = std::get_if<prim::Composite>(&primitive)) visit(composite->body);
  if (auto* call = std::get_if<prim::Call>(&primitive)) visit(call->body);
  if (auto* scan = std::get_if<prim::Scan>(&primitive)) visit(scan->body);
  if (auto* loop = std::get_if<prim::While>(&primitive)) {
    visit(loop->condition);
    visit(loop->body);
  }
  if (auto* cond = std::get_if<prim::Cond>(&primitive))
    std::ranges::for_each(cond->branches, visit);
}

}  // namespace

bool has_results(const Primitive& primitive) {
  return primitive.index() > Primitive(prim::Result{}).index();
}

std::vector<TensorType> result_types(const Primitive& primitive) {
  ensure(has_results(primitive), "the primitive has one result");
  if (const auto* host = std::get_if<prim::Host>(&primitive)) return host->results;
  if (const auto* custom = std::get_if<prim::Custom>(&primitive)) return custom->results;
  if (const auto* loop = std::get_if<prim::Stepped>(&primitive)) return loop->results;
  const Subgraph body = subgraphs_of(primitive).back();
  std::vector<TensorType> types = body->types(body->outputs());
  if (const auto* scan = std::get_if<prim::Scan>(&primitive)) {
    for (TensorType& type : std::span(types).subspan(scan->carries)) {
      type.shape.insert(type.shape.begin(), scan->length);
    }
  }
  return types;
}

bool has_effect(const Primitive& primitive) {
  const auto* host = std::get_if<prim::Host>(&primitive);
  bool found = host != nullptr && host->effect;
  each_subgraph(primitive, [&](const Subgraph& inner) { found |= !inner->effects().empty(); });
  return found;
}

std::vector<Subgraph> subgraphs_of(const Primitive& primitive) {
  std::vector<Subgraph> all;
  each_subgraph(primitive, [&](const Subgraph& inner) { all.push_back(inner); });
  return all;
}

Primitive map_subgraphs(Primitive primitive, const std::function<Graph(const Graph&)>& replace) {
  each_subgraph(primitive,
                [&](Subgraph& inner) { inner = std::make_shared<Graph>(replace(*inner)); });
  return primitive;
}

std::vector<ValueId> inline_graph(Graph& graph, const Graph& body,
                                  std::span<const ValueId> operands, const AddNode& add) {
  ensure(operands.size() == body.inputs().size(), "a graph needs an operand for each input");
  const std::string origin = graph.origin();
  const std::vector<bool> live = find_live(body);
  std::vector<ValueId> renamed(body.size(), -1);
  for (ValueId value = 0; value < body.size(); ++value) {
    const Node& node = body[value];
    if (const auto* input = node.as<prim::Input>()) {
      renamed[value] = operands[input->number];
    } else if (live[value]) {
      std::vector<ValueId> inner = node.operands;
      for (ValueId& operand : inner) operand = renamed[operand];
      graph.set_origin(node.origin.empty() ? origin : node.origin);
      renamed[value] =
          add ? add(node.primitive, std::move(inner)) : graph.add(node.primitive, std::move(inner));
    }
  }
  graph.set_origin(origin);
  std::vector<ValueId> outputs = body.outputs();
  for (ValueId& output : outputs) output = renamed[output];
  return outputs;
}

}  // namespace treadle
