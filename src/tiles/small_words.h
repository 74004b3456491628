#pragma once

#include <limits>

#include "device/target.h"
#include "tiles/words.h"

namespace treadle::kernel {

/// Sums products of words of u8, which are at most `greatest`, by words of i8. Where a CPU
/// multiplies only pairs, they gather in 16-bit halves for as long as those cannot overflow, which
/// halves the multiplications.
class SmallWordSum {
 public:
  SmallWordSum(Value sum, int greatest, const Target& target)
      : sum_(sum),
        room_(target.byte_dot == Target::ByteDot::pairs
                  ? std::numeric_limits<std::int16_t>::max() / (2 * 128 * std::max(greatest, 1))
                  : 0) {}

  void add(Value codes, Value bytes) {
    if (room_ == 0) {
      sum_ = multiply_add(codes, bytes, sum_, DType::u8);
      return;
    }
    const Value zeros = sum_.builder->constant(Scalar{DType::u32, 0}, sum_.lanes());
    halves_ = multiply_add(codes, bytes, halves_.value_or(zeros), DType::u8);
    if (++count_ % room_ == 0) total();
  }

  Value total() {
    const Value ones = sum_.builder->constant(DType::i16, 0x0101);
    if (halves_) sum_ = multiply_add(*halves_, ones, sum_, DType::i16);
    halves_.reset();
    return sum_;
  }

 private:
  Value sum_;
  int room_;
  int count_ = 0;
  std::optional<Value> halves_;
};

}  // namespace treadle::kernel
