#pragma once

#include <span>
#include <vector>

#include "compiler/lower.h"

namespace treadle {

/// An output that its kernel could write over an input, once no other kernel needs that. The kernel
/// reads each element of the input only to compute the one that replaces it.
struct Heir {
  ValueId input;
  ValueId output;
};

/// No input or output is in two of them.
std::vector<Heir> find_heirs(const Graph& graph, const Fusion& fusion, std::span<const Role> roles);

/// Puts the group of each heir after the other readers of its input, unless those need it. For a
/// GPU it also brings small independent kernels and deep products together, to share launches.
void order_for_heirs(Fusion& fusion, const Graph& graph, std::span<const Role> roles,
                     const PassContext& context);

/// Keeps the groups that `order` lists, in that order.
void renumber_groups(Fusion& fusion, const std::vector<int>& order);

}  // namespace treadle
