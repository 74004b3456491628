#pragma once

#include <cstdint>

#include "base/error.h"
#include "treadle/dtype.h"

namespace treadle {

/// How a float with a sign is coded. The codes here are those of positive numbers.
struct FloatFormat {
  int fraction;
  int bias;
  std::int64_t largest;
  std::int64_t nan = 0;  ///< 0 if there is none. 0x80 takes the place of the negative zero.
  std::int64_t infinity = 0;

  static FloatFormat of(DType dtype) {
    switch (dtype) {
      case DType::f4e2m1: return {1, 1, 0x7};
      case DType::f6e2m3: return {3, 1, 0x1F};
      case DType::f6e3m2: return {2, 3, 0x1F};
      case DType::f8e4m3fn: return {3, 7, 0x7E, 0x7F};
      case DType::f8e4m3fnuz: return {3, 8, 0x7F, 0x80};
      case DType::f8e5m2: return {2, 15, 0x7B, 0x7E, 0x7C};
      case DType::f8e5m2fnuz: return {2, 16, 0x7F, 0x80};
      case DType::f16: return {10, 15, 0x7BFF, 0x7E00, 0x7C00};
      case DType::bf16: return {7, 127, 0x7F7F, 0x7FC0, 0x7F80};
      case DType::f32: return {23, 127, 0x7F7FFFFF, 0x7FC00000, 0x7F800000};
      case DType::f64: return {52, 1023, (0x7FFLL << 52) - 1, 0xFFFLL << 51, 0x7FFLL << 52};
      default: bug("not a float with a sign");
    }
  }

  bool has_one_zero() const { return nan == 0x80; }
  /// What a number past the largest becomes, unless it saturates.
  std::int64_t overflow() const {
    if (infinity != 0) return infinity;
    return nan != 0 ? nan : largest;
  }
};

}  // namespace treadle
