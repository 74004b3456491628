#pragma once

#include "compiler/loops/affine.h"

namespace treadle::loops {

/// Adds a loop to `graph` so that it runs parallel in time, in chunks of `chunk` steps, and gives
/// its results.
///
/// For each stage, one pass finds what every chunk does to the state, as a matrix and an offset,
/// and a short loop over those predicts the state between chunks. A last pass runs the loop's own
/// body in each chunk from there. Predictions are made in a wider type or else corrected once, so
/// they are at least as good as stepping. In a lane where they cannot be trusted, since the state
/// explodes or is not finite, one more kernel finds those states by stepping.
ops::Arrays add_chunked(Graph& graph, const LaneLoop& loop, const Affine& affine,
                        std::int64_t chunk, const Target& target);

}  // namespace treadle::loops
