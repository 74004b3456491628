#include "codegen/llvm_byte_dot.h"

#include <array>

#include "base/error.h"

namespace treadle::llvm_ir {
namespace {

constexpr int kUnsignedBySigned = 2;

/// The same bits, in lanes of another width.
Operand as(Writer& out, const Operand& value, DType dtype) {
  const Type type{dtype, value.type.lanes * bit_width(value.type.dtype) / bit_width(dtype)};
  return out.emit(type, "bitcast ", value, " to ", spell(type));
}

/// Multiplies lanes and adds neighbours, by the instruction's name for 128, 256 or 512 bits.
Operand multiply_pairs(Writer& out, const Operand& a, const Operand& b) {
  constexpr std::array kOfBytes{"ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw",
                                "avx512.pmaddubs.w.512"};
  constexpr std::array kOfShorts{"sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"};
  const int bits = bit_width(a.type.dtype);
  const Type type{bits == 8 ? DType::i16 : DType::i32, a.type.lanes / 2};
  return out.emit(type, "call ", spell(type), " @llvm.x86.",
                  (bits == 8 ? kOfBytes : kOfShorts).at(a.type.lanes * bits / 256), '(', a, ", ", b,
                  ')');
}

/// The even or the odd bytes of `words`, in 16 bits each.
Operand alternate_bytes(Writer& out, const Operand& words, bool odd, bool is_signed) {
  const Operand shorts = as(out, words, DType::i16);
  const Operand eight = constant(Scalar{DType::i16, 8}, shorts.type.lanes);
  return out.binary(is_signed ? "ashr" : "lshr", odd ? shorts : out.binary("shl", shorts, eight),
                    eight);
}

}  // namespace

Operand plain_byte_dot(Writer& out, std::span<const Operand> in, std::int64_t signs) {
  ensure(in[2].type.dtype == DType::i32, "only x86 sums in halves");
  const int lanes = in[2].type.lanes;
  const int count = byte_width(in[1].type.dtype);
  const auto term = [&](int side, int number) {
    const int bits = bit_width(in[side].type.dtype) / count;
    const auto shift = [&](int distance) {
      return constant(Scalar::of(DType::i32, distance), lanes);
    };
    const Operand top =
        out.binary("shl", out.cast(in[side], DType::i32), shift(32 - bits * (number + 1)));
    return out.binary((signs >> side) % 2 == 1 ? "ashr" : "lshr", top, shift(32 - bits));
  };
  Operand sum = in[2];
  for (int number = 0; number < count; ++number) {
    const Operand left = term(0, number);
    sum = out.binary("add", sum, out.binary("mul", left, term(1, number)));
  }
  return sum;
}

std::optional<Operand> x86_byte_dot(Writer& out, std::span<const Operand> in, std::int64_t signs,
                                    const Target& target) {
  Operand sum = in[2];
  if (target.byte_dot == Target::ByteDot::none || 4 * sum.type.lanes != target.vector_bytes)
    return std::nullopt;
  const Operand right = as(out, in[1], DType::i8);
  if (in[1].type.dtype == DType::u16) {
    const Operand left = as(out, in[0], DType::i16);
    return out.binary("add", sum, multiply_pairs(out, left, out.cast(right, DType::i16)));
  }
  const Operand left = as(out, in[0], DType::u8);
  if (sum.type.dtype == DType::u32) {  // Halves, which the caller keeps from overflowing.
    const Operand halves = as(out, sum, DType::i16);
    return as(out, out.binary("add", halves, multiply_pairs(out, left, right)), DType::u32);
  }
  if (target.byte_dot == Target::ByteDot::mixed && signs == kUnsignedBySigned) {
    return out.emit(sum.type, "call ", spell(sum.type), " @llvm.x86.avx512.vpdpbusd.",
                    8 * target.vector_bytes, '(', sum, ", ", left, ", ", right, ')');
  }
  for (const bool odd : {false, true}) {
    const Operand some = alternate_bytes(out, in[0], odd, signs % 2 == 1);
    sum = out.binary("add", sum,
                     multiply_pairs(out, some, alternate_bytes(out, in[1], odd, signs >= 2)));
  }
  return sum;
}

}  // namespace treadle::llvm_ir
