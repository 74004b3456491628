#pragma once

#include <vector>

#include "compiler/fusion.h"

namespace treadle {

/// Numbers the element-wise values outside any group, so that those with one number can be stored
/// by one kernel, and share their work or their loads. All other values get `Membership::kNone`.
std::vector<int> find_families(const Graph& graph, const Fusion& fusion, const Layouts& layouts);

}  // namespace treadle
