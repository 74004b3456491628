#pragma once

#include <vector>

#include "kernel/ir.h"

namespace treadle::llvm_ir {

/// LLVM searches for the cheapest way to step a loop's addresses, which can take it longer than all
/// the rest. The search pays only in short innermost loops, and only for what changes in them. So
/// the printer hides from it the integers that this names.
class HiddenIntegers {
 public:
  explicit HiddenIntegers(const kernel::Kernel& kernel);

  /// Whether to hide the counter of the loop around `body`.
  bool hides_counter(const kernel::Block& body) const;
  /// Whether to hide the first operand of `sum`, since the loop around it changes only the second.
  bool hides_start(kernel::Id sum) const { return starts_[sum]; }

 private:
  bool is_unrolled(const kernel::Instruction& loop) const;
  std::int64_t length_of(const kernel::Block& block) const;
  void find_starts(const kernel::Block& block, int depth);

  const kernel::Kernel& kernel_;
  std::vector<int> depths_;  ///< That of the innermost loop in which each value changes.
  std::vector<bool> starts_;
};

}  // namespace treadle::llvm_ir
