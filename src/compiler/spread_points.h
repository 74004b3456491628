#pragma once

#include "compiler/lower.h"

namespace treadle {

/// On a CPU, leaves a line between the matrices of Winograd's points where they would otherwise
/// crowd into a few sets of the cache. A transform touches all of them together.
void spread_points(Lowered& lowered, const Target& target);

}  // namespace treadle
