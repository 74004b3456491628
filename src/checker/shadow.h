#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "kernel/ir.h"

namespace treadle::checker {

/// One thread's access. Workgroups run one after another, and every start of one and every barrier
/// opens a new epoch. Epoch 0 stands for no access.
struct Touch {
  std::int64_t epoch = 0;
  int thread = 0;
  kernel::Id instruction = -1;
};

/// Remembers enough of the accesses to a memory to tell if another races with any of them.
class Shadow {
 public:
  /// Notes a load, store or atomic update by the workgroup that began at epoch `start`. Gives an
  /// earlier access that conflicts with it and that nothing orders before it.
  std::optional<Touch> note(std::int64_t cell, kernel::Op op, Touch touch, std::int64_t start);
  /// A store or update of the cell, if there was any.
  std::optional<Touch> writer(std::int64_t cell) const;

 private:
  /// Two accesses of a kind stand for all: what is unordered with any is so with one of them.
  using Witnesses = std::array<Touch, 2>;
  using Pages = std::unordered_map<std::int64_t, std::vector<Witnesses>>;

  static Witnesses find(const Pages& pages, std::int64_t cell);

  Pages loads_;
  Pages stores_;
  Pages updates_;
};

}  // namespace treadle::checker
