#pragma once

#include <optional>

#include "kernel/builder.h"

namespace treadle::lockstep {

/// Most workgroups lie away from every edge, and pass all tests of their indices in all threads.
struct Interior {
  kernel::Value applies;  ///< Whether this workgroup is sure to.
  kernel::Kernel kernel;  ///< With those tests replaced by constants.
};

/// Writes the test for such a workgroup, as interval arithmetic on scalars. It gives nothing if no
/// comparison in the kernel looks like the test of an edge.
std::optional<Interior> find_interior(const kernel::Kernel& kernel, kernel::Builder& out);

}  // namespace treadle::lockstep
