#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

/// Nodes that hold graphs or have several results.
namespace treadle {

/// Whether its results are read through `prim::Result`. The type of such a node means nothing.
bool has_results(const Primitive& primitive);
/// The types of those results.
std::vector<TensorType> result_types(const Primitive& primitive);
/// Whether it, or a node inside it, must run even if nothing reads its results.
bool has_effect(const Primitive& primitive);

std::vector<Subgraph> subgraphs_of(const Primitive& primitive);
/// The primitive with each of its subgraphs replaced by an equivalent one.
Primitive map_subgraphs(Primitive primitive, const std::function<Graph(const Graph&)>& replace);

/// Adds one node to a graph, and gives the value that stands for it.
using AddNode = std::function<ValueId(const Primitive&, std::vector<ValueId> operands)>;

/// Adds the live nodes of `body` to `graph`, through `add` if there is one, with `operands` for its
/// inputs. Gives its outputs. Nodes without an origin take the graph's current one.
std::vector<ValueId> inline_graph(Graph& graph, const Graph& body,
                                  std::span<const ValueId> operands, const AddNode& add = {});

}  // namespace treadle
