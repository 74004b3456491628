#pragma once

#include <cstdint>
#include <variant>

#include "treadle/numpy/types.h"

/// Reads and updates by position. A negative position counts from the end.
namespace treadle::numpy {

/// Python's `start:stop:step`. By default, the whole axis.
struct Slice {
  std::optional<Size> start;
  std::optional<Size> stop;
  std::int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};

/// One item between NumPy's brackets. An array holds positions, or is a mask whose values are
/// known.
struct Subscript {
  // NOLINTBEGIN(*-explicit-*)
  Subscript(std::integral auto position) : item(Size(position)) {}
  Subscript(const Size& position) : item(position) {}
  Subscript(const Slice& slice) : item(slice) {}
  Subscript(NewAxis added) : item(added) {}
  Subscript(Ellipsis others) : item(others) {}
  Subscript(const Array& positions) : item(positions) {}
  // NOLINTEND(*-explicit-*)

  std::variant<Size, Slice, NewAxis, Ellipsis, Array> item;
};
using Subscripts = std::vector<Subscript>;

/// What a position out of range means. With `fill`, a read gives a filler and an update is dropped.
enum class Mode : std::uint8_t { error, clip, fill };

/// Some elements of an array, as `x.at({...})` names them. Updates give a new array, and those that
/// meet at one element are applied in order.
struct TREADLE_API Places {
  Array array;
  Subscripts subscripts;
  Mode mode = Mode::error;
  /// A promise that no element is named twice, which lets updates run in parallel.
  bool unique = false;

  /// The default filler is NaN, the extreme integer or true.
  Array get(const std::optional<Array>& filler = {}) const;
  Array set(const Array& values) const;
  Array add(const Array& values) const;
  Array multiply(const Array& values) const;
  Array divide(const Array& values) const;
  Array power(const Array& values) const;
  Array min(const Array& values) const;
  Array max(const Array& values) const;
};

/// Replaces `axis` by the axes of `positions`.
TREADLE_API Array take(const Array& x, const Array& positions, int axis = 0,
                       Mode mode = Mode::error, const std::optional<Array>& filler = {});
/// Where `positions`, which has the rank of `x`, points along `axis`.
TREADLE_API Places along_axis(const Array& x, const Array& positions, int axis);
inline Array take_along_axis(const Array& x, const Array& positions, int axis) {
  return along_axis(x, positions, axis).get();
}

/// For each axis, the positions of the elements other than 0. With a `size`, they are cut or filled
/// up with -1 to that many, and the values of `x` need not be known.
TREADLE_API Arrays nonzero(const Array& x, const std::optional<Size>& size = {});
/// Row-major positions in `shape` as one array for each axis. Those out of range are clipped.
TREADLE_API Arrays unravel_index(const Array& positions, const Sizes& shape);

}  // namespace treadle::numpy
