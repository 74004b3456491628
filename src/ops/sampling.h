#pragma once

#include "ops/resize.h"

namespace treadle::ops {

/// As `grid_sample`, at `positions` that count elements. There is an array of them for each axis of
/// space, and they broadcast to [batch, any axes...]. The result has the channels after the batch.
Array sample_at(const Array& x, const Arrays& positions, Interpolation::Kind kind, Outside outside,
                bool align_corners = true);

}  // namespace treadle::ops
