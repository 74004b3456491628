#pragma once

#include <string>

#include "compiler/emit.h"

namespace treadle {

/// How a `prim::Stepped` runs: as one kernel with the loop inside. It reads its operands through
/// `Elements`, so they may be fused, and stores those of its results that its group lists.
struct LoopKernel {
  LoopKernel() = default;
  LoopKernel(const LoopKernel&) = default;
  LoopKernel& operator=(const LoopKernel&) = default;
  virtual ~LoopKernel() = default;

  /// Gives that kernel last, after any that prepare its temporaries.
  virtual std::vector<EmittedKernel> emit(const Emission& emission, int group,
                                          DType index_type) const = 0;

  /// What the user's loop became, and why. They are empty in a kernel that only serves another.
  std::string form;
  std::string reason;
};

}  // namespace treadle
