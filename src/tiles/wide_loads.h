#pragma once

#include <numeric>

#include "kernel/builder.h"

namespace treadle::kernel {

/// Loads an element of a memory of `count` as a lane of the widest aligned vector around it. So a
/// GPU's thread that reads neighbours one by one still moves them in one instruction.
inline Value load_widely(Builder& builder, MemoryRef memory, const Dim& count, const Dim& offset,
                         Value mask) {
  if (builder.lanes_of(offset) > 1 || mask.lanes() > 1) return builder.load(memory, offset, mask);
  const std::int64_t aligned = std::gcd((offset - offset.offset()).divisor(), count.divisor());
  const auto lanes = static_cast<int>(std::gcd(aligned, 16 / byte_width(builder[memory].dtype)));
  const auto lane = static_cast<int>((Dim(offset.offset()) % lanes).value());
  return slice(builder.load(memory, offset - lane + builder.lane(lanes), mask), lane, 1);
}

}  // namespace treadle::kernel
