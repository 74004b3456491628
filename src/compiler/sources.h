#pragma once

#include "graph/subgraphs.h"

namespace treadle {

/// Whether the node holds a host function without operands, such as a source of random keys. That
/// is called at each step of a loop, though nothing that it reads has changed.
inline bool has_source(const Node& node) {
  if (node.is<prim::Host>()) return node.operands.empty();
  for (const Subgraph& body : subgraphs_of(node.primitive)) {
    for (ValueId value = 0; value < body->size(); ++value) {
      if (has_source((*body)[value])) return true;
    }
  }
  return false;
}

}  // namespace treadle
