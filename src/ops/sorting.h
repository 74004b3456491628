#pragma once

#include "ops/array.h"

/// Stable orders, in which NaN is the greatest value.
namespace treadle::ops {

Array sort(const Array& x, int axis = -1, bool descending = false);
/// The i64 positions that the sorted elements come from.
Array argsort(const Array& x, int axis = -1, bool descending = false);

struct Top {
  Array values;
  Array positions;
};
/// The `count` largest elements, or else the smallest, starting with the most extreme.
Top top_k(const Array& x, const Dim& count, int axis = -1, bool largest = true);

}  // namespace treadle::ops
