#pragma once

#include "compiler/passes.h"

namespace treadle {

/// For each value, whether it lies on an element-wise path from an input to an output, as a weight
/// that is being trained does. Such a value keeps its type at any precision. The inputs that
/// `constant` marks, by value, start no path.
std::vector<bool> find_carried(const Graph& graph, const std::vector<bool>& constant);

/// On a GPU, makes a rounded copy of each factor that must itself stay in f32, if its products read
/// it often. They can then copy it to the matrix units as it is.
Graph narrow_factors(const Graph& graph, const PassContext& context);

}  // namespace treadle
