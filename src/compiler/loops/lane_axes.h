#pragma once

#include "compiler/loops/lane_loop.h"
#include "compiler/loops/loop.h"

namespace treadle::loops {

/// The axes along which a body's elements never meet. All others must be unrolled.
struct LaneAxes {
  Shape lanes;
  std::vector<std::vector<Role>> roles;  ///< By value and axis.
};

/// Axes no longer than `unrolled` do not become lanes.
LaneAxes find_lanes(const Loop& loop, std::int64_t unrolled);

/// Whether `node` gathers from a constant of the loop, which can then stay in memory.
bool reads_table(const Loop& loop, const Node& node);

}  // namespace treadle::loops
