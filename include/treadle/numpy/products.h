#pragma once

#include <cstdint>
#include <string_view>

#include "treadle/numpy/types.h"

namespace treadle::numpy {

/// Axes of two factors that belong together, in pairs.
struct AxisPairs {
  Axes left;
  Axes right;
};

// A `dtype` is the result's. If it is wider than the factors, they are multiplied in it.

TREADLE_API Array matmul(const Array& a, const Array& b, AnyType dtype = {});
TREADLE_API Array dot(const Array& a, const Array& b, AnyType dtype = {});
/// Sums over the `summed` axes. The result has the `batch` axes, then the rest of `a`, then of `b`.
TREADLE_API Array tensordot(const Array& a, const Array& b, const AxisPairs& summed,
                            const AxisPairs& batch = {}, AnyType dtype = {});
TREADLE_API Array einsum(std::string_view equation, const Arrays& operands, AnyType dtype = {});
TREADLE_API Array outer(const Array& a, const Array& b);
TREADLE_API Array kron(const Array& a, const Array& b);
/// Along the last axis, which has 2 or 3 elements.
TREADLE_API Array cross(const Array& a, const Array& b);

/// Every overlap of two vectors, as many as the longer has elements, or only the complete ones.
enum class Overlap : std::uint8_t { full, same, valid };
TREADLE_API Array convolve(const Array& a, const Array& b, Overlap overlap = Overlap::full,
                           AnyType dtype = {});
TREADLE_API Array correlate(const Array& a, const Array& b, Overlap overlap = Overlap::valid,
                            AnyType dtype = {});

}  // namespace treadle::numpy
