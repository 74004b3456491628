#pragma once

#include "device/target.h"
#include "kernel/builder.h"
#include "treadle/descriptor.h"

namespace treadle {

/// The tags of a reorder's two buffers.
inline constexpr int kReorderSource = 0;
inline constexpr int kReorderDestination = 1;

/// A kernel that reads each element where `from` has it, converts it, and writes it where `to` has
/// it, with zeros in the padding. The two have the same dimensions, of which none is 0.
kernel::Launch reorder_kernel(const Descriptor& from, const Descriptor& to, const Target& target);

}  // namespace treadle
