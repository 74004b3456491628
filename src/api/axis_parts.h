#pragma once

#include <cstdint>
#include <vector>

#include "treadle/descriptor.h"

namespace treadle {

/// One digit of a position on an axis: `position / weight % size`, whose unit lies `stride`
/// elements further on in memory.
struct AxisPart {
  std::int64_t weight;
  std::int64_t size;
  std::int64_t stride;

  bool operator==(const AxisPart&) const = default;
};

/// The fewest digits that describe a padded axis, from the lowest up. None has size 1.
std::vector<AxisPart> parts_of(const Descriptor& descriptor, int axis);

/// The offset of `position`, which may be a number or a `Dim`.
template <class Position>
Position offset_of(const std::vector<AxisPart>& parts, const Position& position) {
  Position offset = 0;
  for (const AxisPart& part : parts) {
    const Position digits = position / part.weight;
    offset += (&part == &parts.back() ? digits : digits % part.size) * part.stride;
  }
  return offset;
}

/// Whether each stride steps over all that the smaller ones span, so that no two elements meet.
bool is_writable(const Descriptor& descriptor);
/// Whether elements and padding fill all its bytes.
bool is_gapless(const Descriptor& descriptor);

}  // namespace treadle
