#pragma once

#include "compiler/lower.h"

namespace treadle {

/// By value: whether it shares its memory already, or a kernel counts on its plain layout.
std::vector<bool> find_pinned_layouts(const Lowered& lowered);

/// Lets the kernels that make the parts of a stored Concat write them into its memory,
/// where their other readers find them too. The Concat then needs no kernel.
void join_in_place(Lowered& lowered, const Target& target);

}  // namespace treadle
