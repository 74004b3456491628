#include "codegen/cuda_syntax.h"

#include <array>

#include "base/error.h"

namespace treadle::cuda {
namespace {

constexpr std::string_view kPrelude = R"(typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
#define FN static __device__ __forceinline__
FN u16 lo(u32 x) { return x; }
FN u16 hi(u32 x) { return x >> 16; }
FN u32 pair(u16 a, u16 b) { u32 r; asm("mov.b32 %0, {%1, %2};" : "=r"(r) : "h"(a), "h"(b)); return r; }
FN f32 from_float16(u16 x) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x)); return r; }
FN f32 from_bfloat16(u16 x) { return __uint_as_float((u32)x << 16); }
FN u32 to_float16(f32 a, f32 b) { u32 r; asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(r) : "f"(a), "f"(b)); return r; }
FN u32 to_bfloat16(f32 a, f32 b) { u32 r; asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(r) : "f"(a), "f"(b)); return r; }
FN i8 round_to_i8(f32 x) { i32 r; asm("cvt.rni.s8.f32 %0, %1;" : "=r"(r) : "f"(x)); return r; }
FN f32 min_nan(f32 a, f32 b) { f32 r; asm("min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
FN f32 max_nan(f32 a, f32 b) { f32 r; asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
FN f64 min_nan(f64 a, f64 b) { return a != a || b != b ? a + b : fmin(a, b); }
FN f64 max_nan(f64 a, f64 b) { return a != a || b != b ? a + b : fmax(a, b); }
FN u32 negate(u32 x) { asm("sub.u32 %0, 0, %0;" : "+r"(x)); return x; }
FN u64 negate(u64 x) { asm("sub.u64 %0, 0, %0;" : "+l"(x)); return x; }
FN i32 dot_u8(u32 a, u32 b, i32 c) { asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); return c; }
FN i32 dot_i8(u32 a, u32 b, i32 c) { asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); return c; }
FN f32 estimate_exp2(f32 x) { f32 r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
FN f32 estimate_reciprocal(f32 x) { f32 r; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
FN f32 square_root(f32 x) {  // As exact as sqrtf, whose branch would keep lanes from overlapping.
  const bool tiny = x < 0x1p-100f;
  const f32 y = tiny ? x * 0x1p64f : x;
  f32 r; asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(y));
  const f32 rough = y * r, root = fmaf(fmaf(-rough, rough, y), 0.5f * r, rough);
  return x + x == x ? (x < 0 ? r : x) : tiny ? root * 0x1p-32f : root;
}
)";

/// The hardware has no minimum or maximum of floats in memory.
constexpr std::string_view kAtomicsPrelude = R"(template <class Bits, class T, class F>
FN T retry(T* p, F f) {
  Bits seen = *(volatile Bits*)p, old;
  T held;
  do {
    old = seen;
    memcpy(&held, &old, sizeof old);
    const T wanted = f(held);
    memcpy(&seen, &wanted, sizeof old);
    if (seen != old) seen = atomicCAS((Bits*)p, old, seen);
  } while (seen != old);
  return held;
}
)";

std::string as(DType dtype, const std::string& value) {
  return cat("((", type_name(dtype), ")", value, ")");
}

std::string infix(const std::string& a, std::string_view symbol, const std::string& b) {
  return cat("(", a, " ", symbol, " ", b, ")");
}

std::string_view operator_of(Fn fn) {
  switch (fn) {
    case Fn::add: return "+";
    case Fn::sub: return "-";
    case Fn::mul: return "*";
    case Fn::div: return "/";
    case Fn::rem: return "%";
    case Fn::bit_and: return "&";
    case Fn::bit_or: return "|";
    case Fn::bit_xor: return "^";
    case Fn::shift_left: return "<<";
    case Fn::shift_right: return ">>";
    case Fn::equal: return "==";
    case Fn::not_equal: return "!=";
    case Fn::less: return "<";
    case Fn::less_equal: return "<=";
    default: bug(cat(fn, " is not an operator"));
  }
}

std::string float_call(Fn fn, DType dtype, const Expressions& x) {
  const auto library = [&](std::string_view name) {
    return cat(name, dtype == DType::f32 ? "f(" : "(", join(x, ", "), ")");
  };
  switch (fn) {
    case Fn::neg: return cat("(-", x[0], ")");
    case Fn::abs: return library("fabs");
    case Fn::round: return library("rint");
    case Fn::rem: return library("fmod");
    case Fn::sigmoid: return cat("(1 / (1 + ", float_call(Fn::exp, dtype, {cat("-", x[0])}), "))");
    case Fn::min:
    case Fn::max: return cat(fn, "_nan(", join(x, ", "), ")");
    case Fn::add:
    case Fn::sub:
    case Fn::mul:
    case Fn::div: return infix(x[0], operator_of(fn), x[1]);
    case Fn::sqrt: return dtype == DType::f32 ? cat("square_root(", x[0], ")") : library("sqrt");
    default: return library(to_string(fn));
  }
}

std::string integer_call(Fn fn, DType dtype, const Expressions& x) {
  // Signed overflow is undefined in C, so what may wrap is computed without a sign.
  const auto bits = [&](int i) {
    return as(bit_width(dtype) == 64 ? DType::u64 : DType::u32, x[i]);
  };
  switch (fn) {
    // ptxas 13.0 folds comparisons of -abs(x) wrongly, so no abs may be recognised in a negation.
    case Fn::neg: return cat("negate(", bits(0), ")");
    case Fn::abs:
      return is_signed(dtype) ? cat("(", x[0], " < 0 ? negate(", bits(0), ") : ", bits(0), ")")
                              : x[0];
    case Fn::bit_not: return cat(dtype == DType::boolean ? "!" : "~", x[0]);
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return x[0];
    case Fn::min: return cat("(", x[0], " < ", x[1], " ? ", x[0], " : ", x[1], ")");
    case Fn::max: return cat("(", x[0], " < ", x[1], " ? ", x[1], " : ", x[0], ")");
    case Fn::add:
    case Fn::sub:
    case Fn::mul:
    case Fn::shift_left: return infix(bits(0), operator_of(fn), bits(1));
    case Fn::fma: return cat("(", bits(0), " * ", bits(1), " + ", bits(2), ")");
    default: return infix(x[0], operator_of(fn), x[1]);
  }
}

/// The hardware's conversion saturates at 32 or 64 bits, but does not always take NaN to 0.
std::string float_to_integer(const std::string& value, DType from, DType to) {
  const int bits = bit_width(to);
  std::string whole = cat(from == DType::f32 ? "__float2" : "__double2", is_signed(to) ? "" : "u",
                          bits == 64 ? "ll" : "int", "_rz(", value, ")");
  if (bits < 32 && is_signed(to)) {
    whole = cat("max(min(", whole, ", ", (1 << (bits - 1)) - 1, "), ", -(1 << (bits - 1)), ")");
  } else if (bits < 32) {
    whole = cat("min(", whole, ", ", (1 << bits) - 1, "u)");
  }
  return as(to, cat("(", value, " != ", value, " ? 0 : ", whole, ")"));
}

DType bits_of(DType dtype) {
  switch (bit_width(dtype)) {
    case 8: return DType::u8;
    case 16: return DType::u16;
    case 32: return DType::u32;
    default: return DType::u64;
  }
}

/// The word that `low` and `high` were taken from, or else a new one.
std::string pair_of(const std::string& low, const std::string& high) {
  if (low.starts_with("lo(") && high == "hi" + low.substr(2)) return low.substr(2);
  return cat("pair(", low, ", ", high, ")");
}

}  // namespace

std::string_view prelude() { return kPrelude; }

std::string_view atomics_prelude() { return kAtomicsPrelude; }

std::string_view type_name(DType dtype) {
  constexpr std::array<std::string_view, kPlainDTypes> kNames{
      "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "u16", "u16", "f32", "f64"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

std::string_view storage_name(DType dtype) {
  return type_name(dtype == DType::boolean ? DType::u8 : dtype);
}

std::string literal(Scalar scalar) {
  const DType dtype = scalar.dtype;
  if (dtype == DType::boolean) return scalar.bits != 0 ? "true" : "false";
  if (dtype == DType::i32 && scalar.to_int() >= 0) return cat(scalar.to_int());
  const std::string bits = cat(scalar.bits, bit_width(dtype) == 64 ? "ull" : "u");
  return dtype == DType::u32 ? bits : reinterpret(bits, DType::u64, dtype);
}

std::string call(Fn fn, DType dtype, const Expressions& operands) {
  if (fn == Fn::select) return cat("(", operands[0], " ? ", operands[1], " : ", operands[2], ")");
  if (is_comparison(fn)) return infix(operands[0], operator_of(fn), operands[1]);
  ensure(compute_type(dtype) == dtype, "arithmetic on a storage type");
  return is_float(dtype) ? float_call(fn, dtype, operands)
                         : as(dtype, integer_call(fn, dtype, operands));
}

std::string convert(const std::string& value, DType from, DType to) {
  if (compute_type(from) != from) return cat("from_", from, "(", value, ")");
  if (compute_type(to) != to) return cat("lo(to_", to, "(", value, ", 0))");
  if (to == DType::boolean) return infix(value, "!=", "0");
  return is_float(from) && !is_float(to) ? float_to_integer(value, from, to) : as(to, value);
}

std::string reinterpret(const std::string& value, DType from, DType to) {
  if (type_name(from) == type_name(to)) return value;
  if (from == DType::f32) return as(to, cat("__float_as_uint(", value, ")"));
  if (from == DType::f64) return as(to, cat("__double_as_longlong(", value, ")"));
  if (to == DType::f32) return cat("__uint_as_float(", value, ")");
  if (to == DType::f64) return cat("__longlong_as_double(", value, ")");
  return as(to, value);
}

std::string update(kernel::Atomic atomic, DType dtype, const Expressions& operands) {
  using enum kernel::Atomic;
  const bool orders = atomic == min || atomic == max;
  if (orders && is_float(dtype)) {
    return cat("retry<", type_name(bits_of(dtype)), ">(", operands[0], ", [&](", type_name(dtype),
               " x) { return ", call(function_of(atomic), dtype, {"x", operands[1]}), "; })");
  }
  constexpr std::array kNames{"Add", "Min", "Max", "And", "Or", "Xor", "Exch", "CAS"};
  const DType held = orders || (atomic == add && is_float(dtype)) ? dtype : bits_of(dtype);
  Expressions arguments{cat("(", type_name(held), "*)(", operands[0], ")")};
  for (std::size_t i = operands.size() - 1; i > 0; --i) {
    arguments.push_back(as(held, reinterpret(operands[i], dtype, held)));
  }
  return reinterpret(
      cat("atomic", kNames.at(static_cast<std::size_t>(atomic)), "(", join(arguments, ", "), ")"),
      held, dtype);
}

Expressions to_words(std::span<const std::string> elements, DType dtype) {
  const auto bits = [&](std::size_t i) { return reinterpret(elements[i], dtype, bits_of(dtype)); };
  const int width = byte_width(dtype);
  Expressions words;
  for (std::size_t i = 0; i < elements.size(); i += std::max(4 / width, 1)) {
    if (width == 1) {
      words.push_back(cat("((u32)", bits(i), " | (u32)", bits(i + 1), " << 8 | (u32)", bits(i + 2),
                          " << 16 | (u32)", bits(i + 3), " << 24)"));
    } else if (width == 2) {
      words.push_back(pair_of(bits(i), bits(i + 1)));
    } else if (width == 4) {
      words.push_back(bits(i));
    } else {
      words.push_back(as(DType::u32, bits(i)));
      words.push_back(as(DType::u32, infix(bits(i), ">>", "32")));
    }
  }
  return words;
}

Expressions from_words(std::span<const std::string> words, DType dtype) {
  const int width = byte_width(dtype);
  Expressions elements;
  const auto add = [&](const std::string& bits) {
    elements.push_back(reinterpret(bits, bits_of(dtype), dtype));
  };
  for (std::size_t i = 0; i < words.size(); i += std::max(width / 4, 1)) {
    if (width == 1) {
      for (const char* shift : {"0", "8", "16", "24"})
        add(as(DType::u8, infix(words[i], ">>", shift)));
    } else if (width == 2) {
      add(cat("lo(", words[i], ")"));
      add(cat("hi(", words[i], ")"));
    } else {
      add(width == 4 ? words[i] : cat("((u64)", words[i + 1], " << 32 | ", words[i], ")"));
    }
  }
  return elements;
}

}  // namespace treadle::cuda
