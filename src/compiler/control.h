#pragma once

#include <optional>
#include <vector>

#include "graph/parts.h"

namespace treadle {

/// What a Scan, a While and a Cond have in common. Their subgraphs take constants, carries and
/// elements of sequences, in that order. The last one gives the node's results.
struct Control {
  /// Nothing for any other primitive.
  static std::optional<Control> of(const Primitive& primitive);
  /// `primitive`, with these subgraphs and counts.
  Primitive applied_to(Primitive primitive) const;

  std::vector<Subgraph> bodies;
  /// The operand that the subgraphs take first. Before it comes the selector of a Cond.
  int first = 0;
  int constants = 0;  ///< In a Cond, all of the inputs.
  int carries = 0;
};

}  // namespace treadle
