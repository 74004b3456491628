#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

/// Copying parts of graphs.
namespace treadle {

/// An empty graph with the inputs of `graph`.
Graph with_inputs_of(const Graph& graph);

/// Marks `value` and what it depends on. What is marked already is not entered.
void mark_ancestors(const Graph& graph, ValueId value, std::vector<bool>& marked);

/// Copies into `out` what computes `wanted` and, with `effects`, the graph's effects. `renamed`
/// starts with the values that `out` has already, and -1 for all others.
void copy_part(Graph& out, const Graph& graph, std::span<const ValueId> wanted, bool effects,
               std::vector<ValueId>& renamed);

/// The part of `graph` that has its effects and computes `outputs` from `inputs`, which may be any
/// of its values.
Graph carve(const Graph& graph, std::span<const ValueId> inputs, std::span<const ValueId> outputs);

}  // namespace treadle
