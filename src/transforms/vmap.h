#pragma once

#include "graph/subgraphs.h"
#include "transforms/transforms.h"

/// The parts of `vmap`.
namespace treadle::transforms {

/// Batches a primitive that holds no graph and runs no code of the user's. An operand is batched.
Array batch_primitive(const Node& node, const Batch& operands, const Dim& size);

/// Whether it is one of `Ps`, or has one in a subgraph at any depth.
template <class... Ps>
bool holds(const Primitive& primitive) {
  if ((std::holds_alternative<Ps>(primitive) || ...)) return true;
  for (const Subgraph& inner : subgraphs_of(primitive)) {
    for (ValueId id = 0; id < inner->size(); ++id) {
      if (holds<Ps...>((*inner)[id].primitive)) return true;
    }
  }
  return false;
}

/// `f` with a first input more, a boolean scalar. Where that is false its outputs mean nothing, but
/// no index is out of range and every loop ends. So an example can run code that it does not need.
Subgraph guarded(const Subgraph& f);

/// A rule of a call or composite, run on the types of its node, so that it can be transformed.
struct TracedRule {
  Subgraph graph;
  /// The outputs are some values, and then the tangents that this marks.
  Mask tangents;

  Dual unpack(const Arrays& outputs) const;
};
/// Takes the operands and then the given tangents.
TracedRule trace_jvp_rule(const Graph& outer, const Primitive& call, const Mask& tangents);
/// Takes the known operands and then the given cotangents.
TracedRule trace_transpose_rule(const Graph& outer, const Primitive& call, const Mask& known,
                                const Mask& cotangents);

}  // namespace treadle::transforms
