#pragma once

#include <functional>

#include "device/target.h"
#include "kernel/builder.h"
#include "kernel/lines.h"

namespace treadle::kernel {

/// Whether a kernel that moves so many `bytes` should store past a CPU's caches. They would not
/// keep its results anyway, and would first read each line that it overwrites.
inline bool streams(const Target& target, std::int64_t bytes) {
  return !target.is_gpu() && bytes >= 24 << 20;
}

/// Runs `body`, a step of the loop that `position` counts with. Where its loads and stores go in
/// strides that the hardware does not follow, fetches what they will touch so many `steps` later.
void prefetching(Builder& builder, const Dim& position, int steps,
                 const std::function<void()>& body);

/// A good distance for kernels that go along the channels of many pixels at once.
inline constexpr int kChannelsAhead = 32;

/// Runs `body`. Where it loads or stores consecutive elements of activations, outside any branch or
/// loop, fetches those that lie `distance` further on.
void prefetching_along(Builder& builder, int distance, const std::function<void()>& body);

/// Runs `body`, which has no load inside a branch or loop. Where it loads vectors of weights, which
/// lie in the order of their use, fetches those that follow. The hardware does not look far enough.
void prefetching_weights(Builder& builder, const std::function<void()>& body);

}  // namespace treadle::kernel
