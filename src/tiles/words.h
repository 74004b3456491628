#pragma once

#include <optional>

#include "kernel/builder.h"

/// Products of small integers, and on some CPUs those of bf16, go through the tilers as products of
/// words. A word holds consecutive terms of one sum, and is multiplied by `Op::word_dot`.
namespace treadle::kernel {

/// How many of the type `terms` fill a left word, which is an i32. A right word has as many i8, or
/// as many bf16.
constexpr int terms_in_word(DType terms) { return 4 / byte_width(terms); }
constexpr DType right_word(DType terms) { return terms == DType::i16 ? DType::i16 : DType::i32; }

/// The word of `terms`, which are in the type in which it holds them.
inline Value word_of(std::span<const Value> terms) {
  const int bits = bit_width(terms[0].dtype());
  const DType word = bits * terms.size() == 16 ? DType::i16 : DType::i32;
  const auto widened = [&](Value term) {
    return cast(bitcast(term, bits == 8 ? DType::u8 : DType::u16), word);
  };
  Value joined = widened(terms[0]);
  for (int i = 1; i < std::ssize(terms); ++i) {
    joined =
        joined | joined.builder->map(Fn::shift_left, {widened(terms[i]), joined.like(i * bits)});
  }
  return joined;
}

/// `sum + left * right`. If `terms` is given, the factors are words.
inline Value multiply_add(Value left, Value right, Value sum, std::optional<DType> terms = {}) {
  if (!terms) return is_float(sum.dtype()) ? fma(left, right, sum) : left * right + sum;
  const auto word = [&](Value factor) {
    const DType bits = byte_width(factor.dtype()) == 2 ? DType::u16 : DType::u32;
    return splat(bitcast(factor, bits), sum.lanes()).id;
  };
  const int signs = is_signed(*terms) ? 3 : 2;
  return sum.builder->emit({Op::word_dot, sum.type(), {word(left), word(right), sum.id}, signs},
                           true);
}

}  // namespace treadle::kernel
