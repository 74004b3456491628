#pragma once

#include <vector>

#include "checker/checker.h"
#include "device/target.h"
#include "kernel/thread_builder.h"

namespace treadle::test {

/// A thread kernel, with all that a launch of it needs.
struct Trial {
  kernel::Kernel kernel;
  std::vector<std::int64_t> scalars{1, 1, 1, 0};
  std::vector<std::vector<std::byte>> buffers;

  checker::Arguments arguments() {
    checker::Arguments result{{}, scalars};
    for (auto& bytes : buffers) result.buffers.push_back({"a buffer", bytes});
    return result;
  }
};

/// A kernel without races, whose results depend on no order and no rounding. One seed gives the
/// same kernel for both grids.
Trial random_kernel(int seed, kernel::Grid grid);

}  // namespace treadle::test
