#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

/// The meaning of graphs, written to be obviously right and not to be fast. It is the oracle of the
/// tests, and shares no code with the compiler.
namespace treadle::reference {

/// Applies `fn` to one element of each operand. Floats are computed in double and rounded once.
Scalar apply(Fn fn, std::span<const Scalar> operands);

/// The graph's outputs. Sums and products of floats are kept in double. An index out of range
/// throws `ErrorKind::argument`.
std::vector<Literal> interpret(const Graph& graph, std::span<const Literal> inputs,
                               const Bindings& sizes = {});

}  // namespace treadle::reference
