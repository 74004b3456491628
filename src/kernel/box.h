#pragma once

#include <cstdint>

/// The parts of an `Op::copy_box`, which has a GPU's copy engine bring some lines of a matrix to a
/// swizzled strip of the workgroup's memory. What lies outside the matrix arrives as zeros.
namespace treadle::kernel::box {

enum Operand : std::uint8_t {
  // Scalar arguments, which count elements and say where the matrix lies in `memory`.
  start,
  pitch,
  length,  ///< Of a line.
  lines,
  // Where the box begins in the matrix.
  position,
  line,

  address,
  mailbox,  ///< It counts the bytes that have come.
  mask,
};

enum Pick : std::uint8_t {
  width,
  height,
  interleaved,  ///< See `Feed::interleave`. Lines then come in whole bands of `kBand`.
};

inline constexpr int kBand = 32;

}  // namespace treadle::kernel::box
