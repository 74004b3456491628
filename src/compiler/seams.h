#pragma once

#include "compiler/sweep_space.h"

namespace treadle {

/// Writes the outputs of an element-wise sweep at `point`. Where a CPU's vectors run along an axis
/// that is joined or padded, most lie between two seams, and those go without masks or selects.
void write_between_seams(const Sweeping& sweeping, const kernel::Point& point);

}  // namespace treadle
