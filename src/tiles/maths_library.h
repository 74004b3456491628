#pragma once

#include <vector>

#include "device/target.h"
#include "kernel/builder.h"

namespace treadle::kernel {

/// The instruction itself, with nothing done about its corners.
inline Value call(Fn fn, Value a) { return a.builder->map(fn, {a}); }
inline Value call(Fn fn, Value a, Value b) { return a.builder->map(fn, {a, b}); }

/// The transcendental functions and the remainder of f32 and f64, spelled out in arithmetic for a
/// target that has no library, or none for vectors. Each is good to a few ulp.
Value spell_out(Fn fn, const std::vector<Value>& operands, const Target& target);

}  // namespace treadle::kernel
