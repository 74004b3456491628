#pragma once

#include <functional>

#include "kernel/builder.h"

namespace treadle::kernel {

/// A line of a CPU's cache.
inline constexpr int kLineBytes = 64;

/// Runs `body`, a step of the loop that `position` counts with. Where its loads go in strides that
/// the hardware does not follow, fetches what they will read so many `steps` later.
void prefetching(Builder& builder, const Dim& position, int steps,
                 const std::function<void()>& body);

}  // namespace treadle::kernel
