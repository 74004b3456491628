#pragma once

#include <vector>

#include "treadle/plan.h"

namespace treadle {

/// How the steps of a plan nest.
class StepTree {
 public:
  explicit StepTree(const Plan& plan);

  /// The loop, branch or stage directly around a step, or -1.
  int parent(int step) const { return parents_[step]; }
  /// One past the last step inside it.
  int end(int step) const { return ends_[step]; }
  bool contains(int outer, int step) const { return outer < step && step < ends_[outer]; }

 private:
  std::vector<int> parents_;
  std::vector<int> ends_;
};

/// One step reads or updates what another has written. If the writer is the later one, a loop
/// carries the value to its next trip.
struct Flow {
  int from;
  int to;
  int value;  ///< It counts through `Plan::values`, and on through `Plan::outside`.
};

std::vector<Flow> find_flows(const Plan& plan);

}  // namespace treadle
