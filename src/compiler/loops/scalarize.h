#pragma once

#include <string>

#include "compiler/loops/lane_loop.h"
#include "compiler/loops/loop.h"

namespace treadle::loops {

/// Writes short scans inside the body out, and lets a selection stand for a harmless Cond.
void flatten_body(Loop& loop);

struct Scalarized {
  std::optional<LaneLoop> loop;  ///< Its results are the carries that have a slot, and the outputs.
  std::string obstacle;          ///< Why there is none.
};

/// The loop as scalar code. Axes no longer than `unrolled` do not become lanes.
Scalarized scalarize(const Loop& loop, std::int64_t unrolled);

}  // namespace treadle::loops
