#include "codegen/llvm_word_dot.h"

#include <array>

#include "base/error.h"

namespace treadle::llvm_ir {
namespace {

constexpr int kUnsignedBySigned = 2;
constexpr std::uint32_t kExponent = 0x7F800000;  ///< Of an f32.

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

/// As x86 does it: the second terms come first, and whatever is subnormal counts as a zero.
Operand plain_bf16_dot(Writer& out, std::span<const Operand> in) {
  const auto bits = [&](std::uint32_t word) {
    return constant(Scalar{DType::u32, word}, in[2].type.lanes);
  };
  const auto flushed = [&](const Operand& number) {
    const Operand word = as(out, number, DType::u32);
    const Operand tiny = out.compare("icmp eq", out.binary("and", word, bits(kExponent)), bits(0));
    return as(out, out.select(tiny, out.binary("and", word, bits(1U << 31U)), word), DType::f32);
  };
  Operand sum = flushed(in[2]);
  for (const bool second : {true, false}) {
    const auto term = [&](const Operand& word) {
      return flushed(second ? out.binary("and", word, bits(0xFFFF0000))
                            : out.binary("shl", word, bits(16)));
    };
    sum = flushed(out.map(Fn::fma, std::array{term(in[0]), term(in[1]), sum}));
  }
  return sum;
}

Operand x86_bf16_dot(Writer& out, std::span<const Operand> in) {
  const Type type = in[2].type;
  const std::string halves = cat('<', 2 * type.lanes, " x bfloat>");
  const std::string left = out.assign("bitcast ", in[0], " to ", halves);
  const std::string right = out.assign("bitcast ", in[1], " to ", halves);
  return out.emit(type, "call ", spell(type), " @llvm.x86.avx512bf16.dpbf16ps.", 32 * type.lanes,
                  '(', in[2], ", ", halves, ' ', right, ", ", halves, ' ', left, ')');
}

}  // namespace

// The instruction takes a subnormal for 0. With an exponent of 1 it has the same last place.
Operand x86_round_to_bf16(Writer& out, const Operand& single) {
  const int lanes = single.type.lanes;
  const auto bits = [&](DType dtype, std::uint32_t word) {
    return constant(Scalar{dtype, word}, lanes);
  };
  const Operand word = as(out, single, DType::u32);
  const Operand exponent = out.binary("and", word, bits(DType::u32, kExponent));
  const Operand tiny = out.compare("icmp eq", exponent, bits(DType::u32, 0));
  const Operand normal =
      out.select(tiny, out.binary("or", word, bits(DType::u32, 1U << 23U)), word);
  const std::string type = cat('<', lanes, " x bfloat>");
  const std::string rounded = out.assign("fptrunc ", as(out, normal, DType::f32), " to ", type);
  const Type half{DType::bf16, lanes};
  const Operand result = out.emit(half, "bitcast ", type, ' ', rounded, " to ", spell(half));
  return out.select(tiny, out.binary("sub", result, bits(DType::u16, 1U << 7U)), result);
}

Operand plain_word_dot(Writer& out, std::span<const Operand> in, std::int64_t signs) {
  if (in[2].type.dtype == DType::f32) return plain_bf16_dot(out, in);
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

std::optional<Operand> x86_word_dot(Writer& out, std::span<const Operand> in, std::int64_t signs,
                                    const Target& target) {
  Operand sum = in[2];
  if (target.byte_dot == Target::ByteDot::none || 4 * sum.type.lanes != target.vector_bytes)
    return std::nullopt;
  if (sum.type.dtype == DType::f32)
    return target.bf16_dot ? std::optional(x86_bf16_dot(out, in)) : std::nullopt;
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
