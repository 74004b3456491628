#include "ops/narrow.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/float_format.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

// Conversions work on integers, since a driver may lose NaN, signed zeros and subnormals in floats.
namespace treadle::ops {
namespace {

Array moved_up(const Operand& x, const Operand& count) { return map(Fn::shift_left, {x, count}); }
Array moved_down(const Operand& x, const Operand& count) {
  return map(Fn::shift_right, {x, count});
}
constexpr std::int64_t ones(int count) { return static_cast<std::int64_t>((1ULL << count) - 1); }

Array decode_float(const Array& code, DType dtype) {
  const FloatFormat from = FloatFormat::of(dtype);
  const FloatFormat to = FloatFormat::of(DType::f32);
  const int digits = bit_width(dtype) - 1;
  const Array size = code & ones(digits);
  const Array tiny = cast(size, DType::f32) * std::ldexp(1.0, 1 - from.bias - from.fraction);
  const Array normal =
      moved_up(size, to.fraction - from.fraction) + ((to.bias - from.bias) << to.fraction);
  Array word = where(size <= ones(from.fraction), bitcast(tiny, DType::i32), normal);
  if (from.nan != 0) {
    word = where(from.has_one_zero() ? equal(code, from.nan) : size > from.largest, to.nan, word);
  }
  if (from.infinity != 0) word = where(equal(size, from.infinity), to.infinity, word);
  return word | moved_up(moved_down(code, digits), 31);
}

Array decode_power(const Array& code) {
  const FloatFormat to = FloatFormat::of(DType::f32);
  return where(equal(code, 0xFF), to.nan, maximum(moved_up(code, to.fraction), 1 << 22));
}

/// The bits of an f32 or f64, as a signed integer.
struct Parts {
  explicit Parts(const Array& x)
      : format(FloatFormat::of(x.dtype())),
        word(bitcast(x, x.dtype() == DType::f64 ? DType::i64 : DType::i32)),
        is_nan((word & ones(bit_width(x.dtype()) - 1)) > format.infinity),
        size(minimum(word & ones(bit_width(x.dtype()) - 1), format.infinity)) {}

  FloatFormat format;
  Array word;
  Array is_nan;
  Array size;
};

Array encode_float(const Array& x, DType dtype, bool saturate) {
  const Parts parts(x);
  const FloatFormat& from = parts.format;
  const FloatFormat to = FloatFormat::of(dtype);
  const int dropped = from.fraction - to.fraction;
  const std::int64_t rebias = from.bias - to.bias;
  const Array even = parts.size + ones(dropped - 1) + (moved_down(parts.size, dropped) & 1);
  const Array steps =
      round(bitcast(parts.size, x.dtype()) * std::ldexp(1.0, to.bias - 1 + to.fraction));
  Array code = where(parts.size < ((rebias + 1) << from.fraction), cast(steps, even.dtype()),
                     moved_down(even, dropped) - (rebias << to.fraction));
  code = where(code > to.largest, saturate ? to.largest : to.overflow(), code);
  if (to.nan != 0) code = where(parts.is_nan, to.nan, code);

  const int sign = 1 << (bit_width(dtype) - 1);
  const Array negative = parts.word < 0;
  code = where(to.has_one_zero() ? negative & (code > 0) : negative, code | sign, code);
  // Where there is no NaN, the negative zero stands in, as in ml_dtypes.
  return to.nan == 0 ? where(parts.is_nan, sign, code) : code;
}

Array encode_power(const Array& x, const Encoding& how) {
  const Parts parts(x);
  const int fraction = parts.format.fraction;
  // The least power is a subnormal f32. This gives those the form of the other numbers.
  const Array size =
      where(parts.size <= ones(fraction), moved_up(parts.size, 1) - (1LL << fraction), parts.size);
  std::int64_t nudge = how.rounding == Encoding::Rounding::up ? ones(fraction) : 0;
  if (how.rounding == Encoding::Rounding::nearest) nudge = 1LL << (fraction - 1);
  const std::int64_t rebias = parts.format.bias - 127;
  const Array code = moved_down(size + nudge, fraction) - rebias;
  const Array outside = (size < (rebias << fraction)) | (code > 0xFE);
  return where(how.saturate ? parts.is_nan : outside, 0xFF, clip(code, 0, 0xFE));
}

DType unsigned_for(int bits) {
  return find_dtype('u', std::max(std::bit_ceil(static_cast<unsigned>(bits)), 8U)).value();
}

/// Where each of `count` codes starts in a word.
Array code_starts(Graph& graph, int count, int bits, DType word) {
  return cast(iota(graph, count) * bits, word);
}

/// Makes a word of each `count` codes. The last axis must hold a whole number of words.
Array join_codes(const Array& codes, int count, int bits, DType word) {
  const Array grouped = split_axis(cast(codes, word), -1, {codes.size(-1) / count, count});
  return reduce(Fn::bit_or, moved_up(grouped, code_starts(codes.graph(), count, bits, word)), {-1});
}

Array cut_words(const Array& words, int count, int bits) {
  const Array moved =
      moved_down(expand_dims(words, {-1}), code_starts(words.graph(), count, bits, words.dtype()));
  return merge_axes(moved & ones(bits), words.rank() - 1, words.rank() + 1);
}

}  // namespace

Array from_low_bits(const Array& bytes, DType dtype) {
  const int bits = bit_width(dtype);
  const Array code = bits == 8 ? bytes : bytes & ones(bits);
  const int sign = 1 << (bits - 1);
  return is_signed(dtype) ? cast(code ^ sign, DType::i8) - sign : code;
}

Array to_low_bits(const Array& held, DType dtype) {
  return is_signed(dtype) ? cast(held, DType::u8) & ones(bit_width(dtype)) : held;
}

Array decode(const Array& held, DType dtype) {
  if (!is_narrow(dtype) || !is_float(dtype)) return held;
  const Array code = cast(held, DType::i32);
  return bitcast(dtype == DType::f8e8m0 ? decode_power(code) : decode_float(code, dtype),
                 DType::f32);
}

Array encode(const Array& x, DType dtype, const Encoding& how) {
  if (!is_narrow(dtype)) return cast(x, dtype);
  if (is_integer(dtype)) {
    return from_low_bits(cast(is_float(x.dtype()) ? cast(x, DType::i32) : x, DType::u8), dtype);
  }
  const Array wide = x.dtype() == DType::f64 ? x : cast(x, DType::f32);
  return cast(
      dtype == DType::f8e8m0 ? encode_power(wide, how) : encode_float(wide, dtype, how.saturate),
      DType::u8);
}

Array unpack_bits(const Array& words, int bits) {
  const int width = bit_width(words.dtype());
  if (bits == width) return words;
  if (width % bits == 0) return cut_words(words, width / bits, bits);
  const Array singles = cut_words(words, width, 1);
  return join_codes(slice(singles, -1, 0, singles.size(-1) / bits * bits), bits, 1,
                    unsigned_for(bits));
}

Array pack_bits(const Array& codes, int bits, DType word) {
  const int width = bit_width(word);
  if (width % bits != 0) return pack_bits(cut_words(codes, bits, 1), 1, word);
  const int count = width / bits;
  const Dim filled = ceil_div(codes.size(-1), count) * count;
  return join_codes(pad(codes, -1, 0, filled - codes.size(-1)), count, bits, word);
}

}  // namespace treadle::ops
