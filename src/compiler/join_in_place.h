#pragma once

#include "compiler/lower.h"

namespace treadle {

/// Lets the kernels that make the parts of a stored Concat write them into its memory,
/// where their other readers find them too. The Concat then needs no kernel.
void join_in_place(Lowered& lowered, const Target& target);

}  // namespace treadle
