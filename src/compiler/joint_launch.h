#pragma once

#include <functional>

#include "compiler/emit.h"

namespace treadle {

/// One kernel, or several that do not depend on each other, side by side.
struct JointLaunch {
  Group group;  ///< The first one's, with the outputs of all.
  EmittedKernel kernel;
  bool thin = false;  ///< Whether all are hosts of thin products.
  int count = 1;
};

/// Adds `next` to `launches`, as a part of one of the last few if it can be. That spares kernels
/// which cannot fill a GPU the wait for each other. `memory_of` gives stored values the same number
/// if they may overlap.
void add_or_join(std::vector<JointLaunch>& launches, JointLaunch next, const Emission& emission,
                 const std::function<int(ValueId)>& memory_of);

/// How many of the last launches may yet be joined.
inline constexpr std::size_t kOpenLaunches = 12;

}  // namespace treadle
