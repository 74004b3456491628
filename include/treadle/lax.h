#pragma once

#include <cstdint>

#include "treadle/numpy/shapes.h"

/// What `jax.lax` has beyond NumPy. Its loops and branches are in treadle/control.h.
namespace treadle::lax {

/// Divides as C++ does: integers stay integers, and are truncated.
TREADLE_API Array div(const Array& a, const Array& b);
TREADLE_API Array rsqrt(const Array& x);
/// Halves go away from zero.
TREADLE_API Array round(const Array& x);
/// The number of zeros before the highest bit that is set.
TREADLE_API Array clz(const Array& x);

/// The block of `sizes` whose corner is at the integer scalars `starts`. As in JAX, a block that
/// would reach outside is moved inside.
TREADLE_API Array dynamic_slice(const Array& x, const Arrays& starts, const Sizes& sizes);
TREADLE_API Array dynamic_update_slice(const Array& x, const Array& block, const Arrays& starts);

using Steps = std::vector<std::int64_t>;

/// Also puts `gaps` copies of `value` between neighbours. A negative margin crops.
TREADLE_API Array pad(const Array& x, const Array& value, const numpy::Margins& margins,
                      const Steps& gaps = {});

/// How a window moves. Each member has an entry for each axis that it moves along, or none.
struct Sliding {
  Steps strides;
  numpy::Margins padding;
  Steps input_dilation;  ///< The distance to which the array's elements are spread first.
  Steps window_dilation;
};

/// Correlates [batch, channels, space...] with [outputs, channels / groups, window...].
TREADLE_API Array conv(const Array& x, const Array& weight, const Sliding& sliding = {},
                       std::int64_t groups = 1, AnyType dtype = {});

/// The windows over all axes of `x`, which is padded with `filler`, as [positions..., window...].
TREADLE_API Array windows(const Array& x, const Array& filler, const Sizes& window,
                          const Sliding& sliding = {});
enum class Reducer : std::uint8_t { add, mul, max, min };
/// Combines each window with `initial`. Of equal extremes, the first takes the derivative.
TREADLE_API Array reduce_window(const Array& x, const Array& initial, Reducer reducer,
                                const Sizes& window, const Sliding& sliding = {});

}  // namespace treadle::lax
