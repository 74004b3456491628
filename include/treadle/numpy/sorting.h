#pragma once

#include "treadle/numpy/types.h"

/// Sorts are stable. NaN is the greatest value, and complex numbers go by their real parts first.
namespace treadle::numpy {

TREADLE_API Array sort(const Array& x, int axis = -1, bool descending = false);
TREADLE_API Array argsort(const Array& x, int axis = -1, bool descending = false);
/// The order by the last of `keys`, with ties decided by the one before it, and so on.
TREADLE_API Array lexsort(const Arrays& keys, int axis = -1);
/// The `count` greatest elements in descending order, and their positions.
TREADLE_API Arrays top_k(const Array& x, const Size& count, int axis = -1);

/// Where each of `values` would go in the vector `sorted`: before its equals, or to their `right`.
TREADLE_API Array searchsorted(const Array& sorted, const Array& values, bool right = false);
TREADLE_API Array isin(const Array& x, const Array& members);

struct Unique {
  Array values;
  Array first;    ///< Where each value occurs first.
  Array inverse;  ///< Which value each row is.
  Array counts;
};
/// The different rows of a matrix, in ascending order. With a `size`, they are cut or filled up
/// with the least, at a count of 0, and the values of `x` need not be known.
TREADLE_API Unique unique_rows(const Array& x, const std::optional<Size>& size = {});

}  // namespace treadle::numpy
