#pragma once

#include "treadle/numpy/types.h"

namespace treadle::numpy {

struct Reducing {
  bool keep_dims = false;  ///< Whether the reduced axes stay, with size 1.
  AnyType dtype;
  std::optional<Array> where;    ///< Only elements where this holds take part.
  std::optional<Array> initial;  ///< One more element, for the first four functions below.
  bool skip_nan = false;
};

/// Booleans and narrow integers are summed and multiplied as integers of the default width.
TREADLE_API Array sum(const Array& x, const Over& axes = {}, const Reducing& how = {});
TREADLE_API Array prod(const Array& x, const Over& axes = {}, const Reducing& how = {});
TREADLE_API Array max(const Array& x, const Over& axes = {}, const Reducing& how = {});
TREADLE_API Array min(const Array& x, const Over& axes = {}, const Reducing& how = {});
TREADLE_API Array all(const Array& x, const Over& axes = {}, const Reducing& how = {});
TREADLE_API Array any(const Array& x, const Over& axes = {}, const Reducing& how = {});
TREADLE_API Array mean(const Array& x, const Over& axes = {}, const Reducing& how = {});
/// The divisor is the count less `correction`.
TREADLE_API Array var(const Array& x, const Over& axes = {}, const Reducing& how = {},
                      const Array& correction = 0);
/// NumPy's `std`.
TREADLE_API Array stddev(const Array& x, const Over& axes = {}, const Reducing& how = {},
                         const Array& correction = 0);

/// The position of the first extreme. NaN wins unless it is skipped, and then only NaN gives -1.
TREADLE_API Array argmax(const Array& x, int axis, bool keep_dims = false, bool skip_nan = false);
TREADLE_API Array argmin(const Array& x, int axis, bool keep_dims = false, bool skip_nan = false);

/// Inclusive running reductions.
TREADLE_API Array cumsum(const Array& x, int axis = 0);
TREADLE_API Array cumprod(const Array& x, int axis = 0);
TREADLE_API Array cummax(const Array& x, int axis = 0);
TREADLE_API Array cummin(const Array& x, int axis = 0);
TREADLE_API Array cumlogsumexp(const Array& x, int axis = 0);

}  // namespace treadle::numpy
