#pragma once

#include "compiler/fusion.h"

namespace treadle {

/// Work that is done again behind a Barrier joins the group of a product whose epilogue reads a
/// part of it. So the kernel that multiplies by an activation's slope also stores the activation,
/// from the same loads and exponentials.
void adopt_repeats(Fusion& fusion, const Graph& graph,
                   const std::vector<std::vector<ValueId>>& users);

}  // namespace treadle
