#pragma once

#include <vector>

#include "device/target.h"
#include "kernel/builder.h"

namespace treadle::kernel {

/// The transcendental functions and the remainder of f32 and f64, spelled out in arithmetic for a
/// target that has no library, or none for vectors. Each is good to a few ulp.
Value spell_out(Fn fn, const std::vector<Value>& operands, const Target& target);

}  // namespace treadle::kernel
