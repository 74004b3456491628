#pragma once

#include "ops/array.h"

/// The narrow types, which a graph lacks. It holds such an integer as its value, in an i8 or a u8,
/// and such a float as its bits, in a u8.
namespace treadle::ops {

/// The type in which a graph holds `dtype`.
constexpr DType held_type(DType dtype) {
  if (!is_narrow(dtype)) return dtype;
  return is_signed(dtype) ? DType::i8 : DType::u8;
}

/// What a graph holds for elements of `dtype` that lie in the low bits of `bytes`, and the reverse.
Array from_low_bits(const Array& bytes, DType dtype);
Array to_low_bits(const Array& held, DType dtype);

/// The numbers that `held` stands for. Those of a float type are f32, and exact.
Array decode(const Array& held, DType dtype);

struct Encoding {
  enum class Rounding : std::uint8_t { up, down, nearest };

  /// Whether what is out of range becomes the nearest number, or else infinity or NaN. A type that
  /// has neither always saturates.
  bool saturate = true;
  /// For f8e8m0. The other floats round to nearest even.
  Rounding rounding = Rounding::up;
};
/// What a graph holds for `x` cast to `dtype`. Integers wrap.
Array encode(const Array& x, DType dtype, const Encoding& how = {});

/// Cuts the last axis of unsigned `words` into codes of `bits` bits, the lowest first. They have
/// the type of the words if they divide those, and are otherwise the narrowest unsigned that fits.
Array unpack_bits(const Array& words, int bits);
/// The reverse, which fills the last word with zeros.
Array pack_bits(const Array& codes, int bits, DType word);

/// The bits of `x` as another type of its width.
inline Array bitcast(const Array& x, DType to) {
  return x.dtype() == to ? x : ops::apply(prim::Bitcast{to}, {x});
}

}  // namespace treadle::ops
