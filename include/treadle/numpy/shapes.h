#pragma once

#include <cstdint>

#include "treadle/numpy/types.h"

/// Functions that only move elements.
namespace treadle::numpy {

/// One size may be -1, for what the others leave.
TREADLE_API Array reshape(const Array& x, const Sizes& shape);
inline Array ravel(const Array& x) { return reshape(x, {x.count()}); }
/// Drops `axes`, or by default all of size 1.
TREADLE_API Array squeeze(const Array& x, const Over& axes = {});
/// Adds axes of size 1, which are `axes` of the result.
TREADLE_API Array expand_dims(const Array& x, const Over& axes);

/// Axis `i` of the result is axis `order[i]`. By default the axes are reversed.
TREADLE_API Array transpose(const Array& x, const Over& order = {});
TREADLE_API Array swapaxes(const Array& x, int a, int b);
TREADLE_API Array moveaxis(const Array& x, const Over& from, const Over& to);
TREADLE_API Array flip(const Array& x, const Over& axes = {});
/// Moves elements up by the integer scalar `shift`, and those at the end to the front.
TREADLE_API Array roll(const Array& x, const Array& shift, int axis);
/// Drops two axes, and adds their diagonal as the last.
TREADLE_API Array diagonal(const Array& x, int offset = 0, int rows = 0, int columns = 1);

TREADLE_API Sizes broadcast_shapes(const std::vector<Sizes>& shapes);
TREADLE_API Array broadcast_to(const Array& x, const Sizes& shape);
/// Repeats the whole of `x` along its last axes.
TREADLE_API Array tile(const Array& x, const Sizes& counts);
/// Repeats each element.
TREADLE_API Array repeat(const Array& x, const Size& count, int axis);
/// Repeats each by its own count. The result is cut, or its last element repeated, to `total`.
TREADLE_API Array repeat(const Array& x, const Array& counts, int axis, const Size& total);

TREADLE_API Array concatenate(const Arrays& parts, int axis = 0);
TREADLE_API Array stack(const Arrays& parts, int axis = 0);
/// Cuts `axis` before each of `positions`.
TREADLE_API Arrays split(const Array& x, const Sizes& positions, int axis = 0);

/// What is added before and after an axis.
struct Margin {
  Size before;
  Size after;
};
using Margins = std::vector<Margin>;

/// How to continue abc: with a value, or as aaa|abc, cb|abc, cba|abc or abc|abc. The `odd` modes
/// also mirror the values about the last one, and `linear_ramp` runs from that to a value.
enum class PadMode : std::uint8_t {
  constant,
  edge,
  reflect,
  symmetric,
  wrap,
  reflect_odd,
  symmetric_odd,
  linear_ramp
};
/// There is one margin for each axis.
TREADLE_API Array pad(const Array& x, const Margins& margins, PadMode mode = PadMode::constant,
                      const Array& value = 0);

}  // namespace treadle::numpy
