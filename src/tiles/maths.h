#pragma once

#include <vector>

#include "device/target.h"
#include "kernel/builder.h"

namespace treadle::kernel {

/// Applies `fn` with its full meaning, on any operands. Integer division and shifts are made safe,
/// and the common f32 functions are spelled out in arithmetic so that they inline. The
/// other functions are left to the target's library, if it has one.
Value apply(Fn fn, const std::vector<Value>& operands, const Target& target);

/// As `apply`, where the caller has asked for less precision. On a GPU, erf and sigmoid
/// then take half the instructions, for an absolute error of up to 1e-6.
Value apply_roughly(Fn fn, const std::vector<Value>& operands, const Target& target);

/// e^x * 2^shift for x <= 0, with an error that is small beside the greatest such result.
Value softmax_weight(Value x, const Target& target, int shift);

}  // namespace treadle::kernel
