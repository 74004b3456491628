#pragma once

#include <string_view>

#include "ops/array.h"

namespace treadle::ops {

/// [batch..., rows..., depth...] times [batch..., depth..., columns...], as `prim::Dot`.
Array dot(const Array& a, const Array& b, int batch, int depth);
Array matmul(const Array& a, const Array& b);
/// The transpose of each matrix.
Array turned(const Array& x);

/// Axes of two factors that belong together, in pairs.
struct AxisPairs {
  Axes left;
  Axes right;
};
/// Sums over the `summed` axes. The result has the `batch` axes, then the rest of `a`, then of `b`.
Array dot_general(const Array& a, const Array& b, const AxisPairs& summed,
                  const AxisPairs& batch = {});
/// Contracts two operands at a time, always those with the smallest result.
Array einsum(std::string_view equation, const Arrays& operands);

}  // namespace treadle::ops
