#pragma once

namespace treadle {

/// The array of `BoxMap`s that the source of a CUDA kernel defines if it copies boxes. After its
/// other arguments, it then takes the driver's tensor map for each.
inline constexpr const char* kBoxMaps = "treadle_boxes";

/// A matrix and its boxes, as kernel/box.h describes them.
struct BoxMap {
  // The numbers of arguments, counting from the first buffer.
  int buffer;
  int start;
  int pitch;
  int length;
  int lines;

  int width;
  int height;
  int interleaved;

  bool operator==(const BoxMap&) const = default;
};

}  // namespace treadle
