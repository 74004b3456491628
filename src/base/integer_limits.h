#pragma once

#include <cstdint>

#include "treadle/dtype.h"

namespace treadle {

/// The greatest value of an integer or boolean type.
constexpr std::uint64_t greatest_of(DType dtype) {
  if (dtype == DType::boolean) return 1;
  return ~std::uint64_t{0} >> (64 - bit_width(dtype) + (is_signed(dtype) ? 1 : 0));
}

constexpr std::int64_t least_of(DType dtype) {
  return is_signed(dtype) ? -1 - static_cast<std::int64_t>(greatest_of(dtype)) : 0;
}

}  // namespace treadle
