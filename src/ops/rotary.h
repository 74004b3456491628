#pragma once

#include "ops/array.h"

namespace treadle::ops {

/// Turns pairs at the start of each row of `x`, one for each angle. The two parts of a pair lie as
/// far apart as there are angles, or are neighbours if `interleaved`.
Array rotary(const Array& x, const Array& cosines, const Array& sines, bool interleaved = false);

}  // namespace treadle::ops
