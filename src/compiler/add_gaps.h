#pragma once

#include "compiler/lower.h"

namespace treadle {

/// On a CPU, leaves a line between the parts of a value that kernels touch together, where they
/// would otherwise crowd into a few sets of the cache: long rows, and Winograd's points.
void add_gaps(Lowered& lowered, const Target& target);

}  // namespace treadle
