#pragma once

#include <concepts>
#include <cstdint>
#include <limits>

#include "base/function.h"
#include "treadle/dtype.h"

namespace treadle {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// One element of any type, held as the bits that it has in memory.
struct Scalar {
  DType dtype = DType::f32;
  std::uint64_t bits = 0;

  /// Converts as a cast does: floats round to nearest even, integers wrap, and a float that
  /// becomes an integer is truncated and saturates, with NaN giving 0.
  static Scalar from_double(DType dtype, double value);
  static Scalar from_int(DType dtype, std::int64_t value);
  template <class T>
  static Scalar of(DType dtype, T value) {
    if constexpr (std::floating_point<T>) return from_double(dtype, value);
    return from_int(dtype, static_cast<std::int64_t>(value));
  }

  /// The element that leaves a reduction by add, mul, min, max or a bitwise Fn unchanged.
  static Scalar identity(Fn fn, DType dtype);

  double to_double() const;
  /// The value of an integer or boolean. A u64 past 2^63 wraps.
  std::int64_t to_int() const;
  Scalar cast(DType to) const;

  bool operator==(const Scalar&) const = default;
};

}  // namespace treadle
