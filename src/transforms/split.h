#pragma once

#include "transforms/support.h"

/// Partial evaluation: what of a graph can be done before some of its inputs are known.
namespace treadle::transforms {

/// A graph in which each node is wholly known or wholly unknown. A loop, branch or call that was
/// both is now two, and the first hands residuals to the second.
struct Split {
  Subgraph graph;
  Mask unknown;  ///< For each node.

  /// The effects that are `unknown`, or the others.
  Ids effects(bool are_unknown) const;
  /// The known values that `outputs` are, or that unknown nodes read to compute them.
  Ids needs(const Ids& outputs) const;
};

/// The result has the inputs and outputs of `f`.
Split split(const Graph& f, const Mask& unknown_inputs);

/// Which values of `f` to keep, so that those `needed` can be had again at the least cost in memory
/// traffic and arithmetic. The result has none of the `free` ones, which are at hand anyway.
Ids choose_residuals(const Graph& f, const Ids& needed, const Mask& free);

}  // namespace treadle::transforms
