#pragma once

#include <vector>

#include "kernel/ir.h"

namespace treadle::lockstep {

/// Holds every i64 and u64, and their sums.
__extension__ using Wide = __int128;

/// Inclusive bounds on an integer or boolean.
struct Interval {
  Wide min;
  Wide max;

  bool operator==(const Interval&) const = default;
};

/// Bounds on each instruction that owe nothing to the branches around it. So they hold also in the
/// lanes of a vector that are off, or past the end of the workgroup.
std::vector<Interval> unconditional_ranges(const kernel::Kernel& kernel);

/// Drops the masks, selects and branches that ranges decide, with the help of the tests around
/// them. It leaves the instructions numbered in the order of the text.
void drop_decided_tests(kernel::Kernel& kernel, int subgroup_width);

}  // namespace treadle::lockstep
