#pragma once

#include <optional>

#include "kernel/builder.h"

/// Products of small integers go through the tilers as products of words. A word holds consecutive
/// terms of one sum, and is multiplied by `Op::word_dot`.
namespace treadle::kernel {

/// How many integers of the type `terms` fill a left word, which is an i32. A right word has as
/// many i8.
constexpr int terms_in_word(DType terms) { return 4 / byte_width(terms); }
constexpr DType right_word(DType terms) {
  return terms_in_word(terms) == 4 ? DType::i32 : DType::i16;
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
