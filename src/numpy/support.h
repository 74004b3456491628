#pragma once

#include <functional>
#include <string_view>

#include "array/operation.h"
#include "base/error.h"
#include "ops/complex.h"
#include "ops/ops.h"
#include "treadle/numpy.h"

/// What the files of the library share. All but the rules of types need a running operation.
namespace treadle::numpy {

using array::array_of;
using array::current_graph;
using array::operation;
using array::operations;
using array::to_dim;
using array::to_shape;
using array::Value;
using array::value_of;

/// An element type, and whether it yields to others.
struct Kind {
  ElementType dtype;
  bool weak = false;

  bool is_inexact() const { return is_float(dtype.real); }
};

inline Kind kind_of(const Array& x) { return {x.dtype(), x.is_weak()}; }
Kind promoted(Kind a, Kind b);
Kind promoted(const Arrays& arrays);
/// Integers and booleans become floats: of 64 bits if they have as many, else of 32.
Kind inexact(Kind kind);
/// Booleans become integers.
Kind numeric(Kind kind);
/// The type in which arithmetic on it is done.
inline Kind widened(Kind kind) {
  return {{compute_type(kind.dtype.real), kind.dtype.complex}, kind.weak};
}

Value value_as(const Array& x, Kind kind);
inline Array as(const Array& x, Kind kind) { return array_of(value_as(x, kind)); }
/// The elements of `x` in `kind`, which must not be complex.
ops::Array real_as(const Array& x, Kind kind);
ops::Complex complex_as(const Array& x, Kind kind);
Array array_of(const ops::Complex& z, bool weak);
/// Where `x` is other than 0.
ops::Array truth_of(const Array& x);

/// `axes` counted from the front, in their order.
Axes axes_of(const Over& axes, int rank);

using RealFunction = std::function<ops::Array(const ops::Array&)>;
/// Applies `move` to the elements in the graph, where a complex array has one more axis.
Array moved(std::string_view name, const Array& x, const RealFunction& move);
/// An element-wise function of floats, which integers become first.
Array of_floats(std::string_view name, const Array& x, const RealFunction& function);
Array of_floats(std::string_view name, const Array& a, const Array& b,
                const std::function<ops::Array(const ops::Array&, const ops::Array&)>& function);
/// A function that is linear in each of `operands`, from what it does to real ones.
Array multilinear(const Arrays& operands, AnyType dtype,
                  const std::function<ops::Array(const ops::Arrays&)>& function);

/// What a slice or a position takes from one axis.
Array along(const Array& x, int axis, const Subscript& subscript);
/// Positions that count along one of `rank` axes.
Array positions_along(const Size& count, int axis, int rank);
/// Moves `axes` to the end, and merges them into one.
Array merged_last(const Array& x, const Axes& axes);

}  // namespace treadle::numpy
