#include <algorithm>

#include "numpy/support.h"

namespace treadle::numpy {
namespace {

enum class Category : std::uint8_t { boolean, integer, real, complex };

Category category_of(ElementType type) {
  if (type.complex) return Category::complex;
  if (is_float(type.real)) return Category::real;
  return is_integer(type.real) ? Category::integer : Category::boolean;
}

bool is_wide(ElementType type) { return bit_width(type.real) == 64; }

Kind of_one_category(ElementType a, ElementType b) {
  if (bit_width(a.real) < bit_width(b.real)) std::swap(a, b);
  if (a == b) return {a};
  const int bits = bit_width(a.real);
  if (is_float(a.real)) return {bits == 16 ? DType::f32 : a};
  if (bits == bit_width(b.real) && is_signed(a.real)) std::swap(a, b);
  if (is_signed(a.real) || is_unsigned(b.real)) return {a};
  // The wider one has no sign, and the other has.
  if (bits == 64) return {DType::f64, true};
  return {bits == 32 ? default_int() : *find_dtype('i', 2 * bits)};
}

/// Splits each element into narrower ones, lowest bits first, or joins neighbours.
ops::Array regrouped(const ops::Array& x, DType to) {
  const auto as_type = [](const ops::Array& bits, DType type) {
    const bool plain = bits.dtype() == type || bits.dtype() == DType::boolean;
    if (plain || type == DType::boolean) return ops::cast(bits, type);
    return ops::apply(prim::Bitcast{type}, {bits});
  };
  const int from_bits = bit_width(x.dtype());
  const int to_bits = bit_width(to);
  if (from_bits == to_bits) return as_type(x, to);
  const ops::Array bits = as_type(x, *find_dtype('u', from_bits));
  const DType wide = *find_dtype('u', std::max(from_bits, to_bits));
  const int narrow = std::min(from_bits, to_bits);
  const int ratio = bit_width(wide) / narrow;
  const ops::Array shifts = ops::cast(ops::iota(x.graph(), ratio), wide) * narrow;
  if (from_bits > to_bits) {
    const ops::Array pieces = ops::map(Fn::shift_right, {ops::expand_dims(bits, {-1}), shifts});
    const ops::Array flat = ops::merge_axes(pieces, x.rank() - 1, x.rank() + 1);
    return as_type(ops::cast(flat, *find_dtype('u', to_bits)), to);
  }
  const ops::Array pieces = ops::split_axis(ops::cast(bits, wide), -1, {x.size(-1) / ratio, ratio});
  return as_type(ops::reduce(Fn::bit_or, ops::map(Fn::shift_left, {pieces, shifts}), {-1}), to);
}

}  // namespace

Kind promoted(Kind a, Kind b) {
  if (category_of(a.dtype) < category_of(b.dtype)) std::swap(a, b);
  const Category high = category_of(a.dtype);
  const Category low = category_of(b.dtype);
  if (high == low) {
    if (a.weak != b.weak) return a.weak ? b : a;
    const Kind joined = of_one_category(a.dtype, b.dtype);
    return {joined.dtype, a.weak || joined.weak};
  }
  if (low == Category::real) {
    const bool wide =
        (is_wide(a.dtype) && (!a.weak || b.weak)) || (is_wide(b.dtype) && (!b.weak || a.weak));
    return {wide ? kComplex128 : kComplex64, a.weak && b.weak};
  }
  // A plain number does not take a 64-bit array's precision away.
  if (a.weak && a.is_inexact() && is_wide(b.dtype)) a.dtype.real = DType::f64;
  return a;
}

Kind promoted(const Arrays& arrays) {
  if (arrays.empty()) fail(ErrorKind::argument, "it needs at least one array");
  Kind kind = kind_of(arrays[0]);
  for (const Array& x : arrays) kind = promoted(kind, kind_of(x));
  return kind;
}

Kind inexact(Kind kind) {
  if (kind.is_inexact()) return kind;
  return {is_wide(kind.dtype) ? DType::f64 : DType::f32, kind.weak};
}

Kind numeric(Kind kind) { return kind.dtype == DType::boolean ? Kind{DType::i32} : kind; }

ArrayType result_type(const std::vector<ArrayType>& types) {
  if (types.empty()) fail(ErrorKind::argument, "result_type needs at least one type");
  Kind kind{types[0].dtype, types[0].weak};
  for (const ArrayType& type : types) kind = promoted(kind, {type.dtype, type.weak});
  return {kind.dtype, {}, kind.weak};
}

Array astype(const Array& x, ElementType dtype) {
  if (x.dtype() == dtype && !x.is_weak() && !x.number()) return x;
  return operation(
      "astype", [&] { return dtype == DType::boolean ? Value{truth_of(x)} : value_of(x, dtype); });
}

Array view(const Array& x, ElementType dtype) {
  return operation("view", [&] {
    const auto bytes = [](ElementType type) {
      return byte_width(type.real) * (type.complex ? 2 : 1);
    };
    Sizes shape = x.shape();
    if (bytes(dtype) != bytes(x.dtype())) {
      if (x.rank() == 0 || x.size(-1) * bytes(x.dtype()) % bytes(dtype) != 0) {
        fail(ErrorKind::argument, "the last axis of ", x.type(), " does not divide into ", dtype);
      }
      shape.back() = shape.back() * bytes(x.dtype()) / bytes(dtype);
    }
    if (dtype.complex) shape.emplace_back(2);
    const ops::Array data = value_of(x).data;
    const ops::Array rows = ops::merge_axes(data, std::max(x.rank() - 1, 0), data.rank());
    return Value{ops::reshape(regrouped(rows, dtype.real), to_shape(shape)), dtype.complex};
  });
}

Arrays fused(std::string_view name, const std::function<Arrays()>& body) {
  return operations(name, body);
}

}  // namespace treadle::numpy
