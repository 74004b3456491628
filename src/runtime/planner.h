#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace treadle {

/// A buffer that is alive from step `first` to step `last`, both included.
struct Lifetime {
  std::int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaPlan {
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
  /// The most aligned bytes alive at once, which no plan can beat.
  std::int64_t most_alive = 0;
};

/// Gives each buffer an aligned offset, so that no two that are alive together overlap.
ArenaPlan plan_arena(std::span<const Lifetime> buffers, std::int64_t alignment);

}  // namespace treadle
