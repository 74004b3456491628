#pragma once

#include <cstdint>

namespace treadle {

/// Folds `value` into `seed`, for hash tables. The result is the same in every process.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  const std::uint64_t product = (seed + value + 1) * 0x9E3779B97F4A7C15U;
  return product ^ (product >> 29U) ^ (seed << 7U);
}

}  // namespace treadle
