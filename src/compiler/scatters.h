#pragma once

#include "device/target.h"
#include "graph/graph.h"

namespace treadle {

/// The axes of a Scatter's updates.
struct UpdateAxes {
  Axes serial;    ///< Not followed, so updates along them may meet.
  Axes separate;  ///< Followed, with other indices at each position.
  Axes shared;    ///< Followed, with the same indices all along.
};
UpdateAxes classify_axes(const Graph& graph, const Node& scatter);

/// Whether a GPU would stand idle if threads took the updates that may meet in turn.
bool needs_many_threads(const Graph& graph, const Node& scatter, const Target& target);

/// Whether integers of 64 bits can be updated atomically.
inline bool has_wide_atomics(const Target& target) {
  return target.language == Target::Language::cuda;
}

}  // namespace treadle
