#include "codegen/wgsl_syntax.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace treadle::wgsl {
namespace {

// A helper starts at "fn" in the first column, and calls only those above it.

/// Drivers may assume that floats are finite, so NaN is found and signs are changed through bits.
/// Division and square roots are only promised to a few ulp, and get a correcting step. Mesa
/// rounds some halves of f64 down. A `distinct` value is opaque, and unlike its `opaque` twin.
constexpr std::string_view kFloatHelpers = R"(
fn opaque32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ p.zero); }
fn distinct32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) | p.zero); }
fn is_nan32(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn neg32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u); }
fn abs32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0x7fffffffu); }
fn round32(x: f32) -> f32 { return round(x); }
fn corrected(rough: f32, fine: f32) -> f32 {
  return select(rough, fine, (bitcast<u32>(fine) & 0x7fffffffu) - 1u < 0x7f7fffffu);
}
fn div32(top: f32, bottom: f32) -> f32 {
  let scale = select(1f, 0x1p-32f, abs32(bottom) > 0x1p100f);
  let a = distinct32(top * scale);
  let b = opaque32(bottom * scale);
  let q = opaque32(a / b);
  return corrected(q, fma(fma(-q, b, a), 1f / b, q));
}
fn sqrt32(x: f32) -> f32 {
  let s = opaque32(sqrt(x));
  return corrected(s, fma(fma(-s, s, x), 0.5f / s, s));
}
fn opaque64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ u64(p.zero)); }
fn distinct64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) | u64(p.zero)); }
fn is_nan64(x: f64) -> bool { return (bitcast<u64>(x) << 1u) > 0xffe0000000000000lu; }
fn neg64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ 0x8000000000000000lu); }
fn abs64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) & 0x7ffffffffffffffflu); }
fn round64(x: f64) -> f64 {
  let below = floor(abs64(x));
  let rest = abs64(x) - below;
  let up = rest > 0.5 || (rest == 0.5 && floor(below * 0.5) != below * 0.5);
  let size = bitcast<u64>(select(below, below + 1, up));
  return bitcast<f64>(size | (bitcast<u64>(x) & 0x8000000000000000lu));
}
fn div64(a: f64, b: f64) -> f64 { return a / b; }
fn sqrt64(x: f64) -> f64 { return sqrt(x); }
fn from_bfloat16(x: u32) -> f32 { return bitcast<f32>(x << 16u); }
fn to_bfloat16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, (bits >> 16u) | 0x40u, is_nan32(x));
}
)";

/// NVIDIA would take a round trip through f16 for no change.
constexpr std::string_view kNativeHalfHelpers = R"(
fn from_float16(x: u32) -> f32 { return unpack2x16float(x).x; }
fn to_float16(x: f32) -> u32 { return pack2x16float(vec2f(f32(f16(x)), 0f)) ^ p.zero; }
)";

constexpr std::string_view kHalfHelpers = R"(
fn from_float16(x: u32) -> f32 {
  let size = x & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  let subnormal = bitcast<u32>(f32(size) * 0x1p-24f);
  return bitcast<f32>(select(normal, subnormal, size < 0x400u) | ((x & 0x8000u) << 16u));
}
fn to_float16(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  let normal = min((size - 0x37fff001u + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  let subnormal = bitcast<u32>(bitcast<f32>(size) + 0.5f) - 0x3f000000u;
  let bits = select(select(normal, subnormal, size < 0x38800000u), 0x7e00u, is_nan32(x));
  return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}
)";

constexpr std::string_view kPairHelpers = R"(
fn pair_of_signed(x: i32) -> vec2u { return bitcast<vec2u>(vec2i(x, x >> 31u)); }
fn pair_add(a: vec2u, b: vec2u) -> vec2u { return a + b + vec2u(0u, u32(a.x + b.x < a.x)); }
fn pair_sub(a: vec2u, b: vec2u) -> vec2u { return a - b - vec2u(0u, u32(a.x < b.x)); }
fn pair_negate_if(x: vec2u, sign: u32) -> vec2u {
  return select(x, pair_sub(vec2u(), x), sign >= 0x80000000u);
}
fn pair_mul(a: vec2u, b: vec2u) -> vec2u {
  let middle = (a.x >> 16u) * (b.x & 0xffffu) + (((a.x & 0xffffu) * (b.x & 0xffffu)) >> 16u);
  let carry = ((a.x & 0xffffu) * (b.x >> 16u) + (middle & 0xffffu)) >> 16u;
  let high = (a.x >> 16u) * (b.x >> 16u) + (middle >> 16u) + carry;
  return vec2u(a.x * b.x, high + a.x * b.y + a.y * b.x);
}
fn pair_less_unsigned(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn pair_less_signed(a: vec2u, b: vec2u) -> bool {
  return select(bitcast<i32>(a.y) < bitcast<i32>(b.y), a.x < b.x, a.y == b.y);
}
fn pair_shift_left(a: vec2u, count: u32) -> vec2u {
  let n = count & 31u;
  let low = a.x << n;
  return select(vec2u(low, (a.y << n) | ((a.x >> 1u) >> (31u - n))), vec2u(0u, low), count > 31u);
}
fn pair_shift_right_unsigned(a: vec2u, count: u32) -> vec2u {
  let n = count & 31u;
  let high = a.y >> n;
  return select(vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), high), vec2u(high, 0u), count > 31u);
}
fn pair_shift_right_signed(a: vec2u, count: u32) -> vec2u {
  let sign = vec2u(0u - (a.y >> 31u));
  return pair_shift_right_unsigned(a ^ sign, count) ^ sign;
}
fn pair_div_unsigned(a: vec2u, b: vec2u) -> vec2u {
  if (a.y | b.y) == 0u { return vec2u(a.x / b.x, 0u); }
  var quotient = vec2u();
  var rest = a;
  for (var n = 63u; n < 64u; n--) {
    if pair_less_unsigned(pair_shift_right_unsigned(rest, n), b) { continue; }
    rest = pair_sub(rest, pair_shift_left(b, n));
    quotient |= pair_shift_left(vec2u(1u, 0u), n);
  }
  return quotient;
}
fn pair_div_signed(a: vec2u, b: vec2u) -> vec2u {
  return pair_negate_if(pair_div_unsigned(pair_negate_if(a, a.y), pair_negate_if(b, b.y)), a.y ^ b.y);
}
fn pair_to_float_unsigned(a: vec2u) -> f32 {
  let excess = 32u - countLeadingZeros(a.y);
  let top = pair_shift_right_unsigned(a, excess);
  let sticky = u32(any(pair_shift_left(top, excess) != a));
  return f32(top.x | sticky) * bitcast<f32>((127u + excess) << 23u);
}
fn pair_to_float_signed(a: vec2u) -> f32 {
  let size = pair_to_float_unsigned(pair_negate_if(a, a.y));
  return bitcast<f32>(bitcast<u32>(size) | (a.y & 0x80000000u));
}
fn pair_of_float(x: f32) -> vec2u {
  let size = min(trunc(abs32(x)), 0x1p64f);
  let high = floor(size * 0x1p-32f);
  return pair_negate_if(vec2u(u32(size - high * 0x1p32f), u32(high)), bitcast<u32>(x));
}
)";

std::string invoke(std::string_view name, const Expressions& operands) {
  return cat(name, "(", join(operands, ", "), ")");
}

std::string choose(const std::string& condition, const std::string& yes, const std::string& no) {
  return invoke("select", {no, yes, condition});
}

std::string infix(const std::string& a, std::string_view symbol, const std::string& b) {
  return cat("(", a, " ", symbol, " ", b, ")");
}

std::string bitcast(std::string_view type, const std::string& value) {
  return cat("bitcast<", type, ">(", value, ")");
}

std::string_view sign_of(DType dtype) { return is_signed(dtype) ? "_signed" : "_unsigned"; }

std::string_view operator_of(Fn fn) {
  switch (fn) {
    case Fn::add: return "+";
    case Fn::sub: return "-";
    case Fn::mul: return "*";
    case Fn::div: return "/";
    case Fn::bit_and: return "&";
    case Fn::bit_or: return "|";
    case Fn::bit_xor: return "^";
    case Fn::shift_left: return "<<";
    case Fn::shift_right: return ">>";
    case Fn::equal: return "==";
    case Fn::less: return "<";
    case Fn::less_equal: return "<=";
    default: bug(cat(fn, " has no form in WGSL"));
  }
}

/// The integer in the low bits of an i32 or u32, as `dtype` holds it.
std::string wrapped(const std::string& value, DType dtype) {
  const int spare = 32 - bit_width(dtype);
  if (spare <= 0) return value;
  if (is_signed(dtype)) return cat("((", value, " << ", spare, "u) >> ", spare, "u)");
  return cat("(", value, " & ", ~0U >> spare, "u)");
}

std::string float_call(Fn fn, DType dtype, const Expressions& x) {
  const auto is_nan = [&](const std::string& a) {
    return cat("is_nan", bit_width(dtype), "(", a, ")");
  };
  switch (fn) {
    case Fn::neg:
    case Fn::abs:
    case Fn::round:
    case Fn::div:
    case Fn::sqrt: return invoke(cat(fn, bit_width(dtype)), x);
    case Fn::floor:
    case Fn::ceil:
    case Fn::fma: return invoke(to_string(fn), x);
    case Fn::min:
    case Fn::max:
      return choose(is_nan(x[0]), x[0], choose(is_nan(x[1]), x[1], invoke(to_string(fn), x)));
    case Fn::equal:
    case Fn::less:
    case Fn::less_equal:
      return infix(infix(x[0], operator_of(fn), x[1]), "&",
                   "!" + infix(is_nan(x[0]), "|", is_nan(x[1])));
    default: return infix(x[0], operator_of(fn), x[1]);
  }
}

}  // namespace

std::string_view Syntax::type(DType dtype) const {
  if (dtype == DType::boolean) return "bool";
  if (dtype == DType::f32) return "f32";
  if (dtype == DType::f64 && !features_.f64) {
    fail(ErrorKind::unsupported,
         "this WebGPU device has no float64. Cast to float32, or use another device");
  }
  if (dtype == DType::f64) return "f64";
  if (is_pair(dtype)) return "vec2u";
  if (bit_width(dtype) == 64) return is_signed(dtype) ? "i64" : "u64";
  return is_signed(dtype) ? "i32" : "u32";
}

std::string Syntax::literal(Scalar scalar) const {
  const DType dtype = scalar.dtype;
  const std::string_view name = type(dtype);
  if (dtype == DType::boolean) return scalar.bits != 0 ? "true" : "false";
  if (name == "u32") return cat(scalar.bits, "u");
  if (name == "i32") return cat("i32(", scalar.to_int(), ")");
  if (is_pair(dtype)) return cat("vec2u(", scalar.bits & ~0U, "u, ", scalar.bits >> 32U, "u)");
  if (dtype == DType::f32 && std::isnormal(static_cast<float>(scalar.to_double()))) {
    return cat("f32(", scalar.to_double(), "f)");
  }
  const std::string exact = bitcast(name, cat(scalar.bits, bit_width(dtype) == 64 ? "lu" : "u"));
  const bool special =
      dtype == DType::f32 || (dtype == DType::f64 && !std::isnormal(scalar.to_double()));
  return special ? opaque(exact, dtype) : exact;
}

std::string Syntax::opaque(const std::string& value, DType dtype) {
  return cat("opaque", bit_width(dtype), "(", value, ")");
}

std::string Syntax::call(Fn fn, DType dtype, const Expressions& x) const {
  if (fn == Fn::select) return choose(x[0], x[1], x[2]);
  if (fn == Fn::not_equal) return cat("(!", call(Fn::equal, dtype, x), ")");
  ensure(compute_type(dtype) == dtype, "arithmetic on a storage type");
  if (is_float(dtype)) return float_call(fn, dtype, x);
  if (dtype == DType::boolean) {
    if (fn == Fn::bit_not) return cat("(!", x[0], ")");
    return infix(x[0], fn == Fn::bit_xor ? "!=" : operator_of(fn), x[1]);
  }
  const auto call = [&](Fn other, const Expressions& y) { return this->call(other, dtype, y); };
  const std::string zero = literal({dtype, 0});
  switch (fn) {
    case Fn::neg: return call(Fn::sub, {zero, x[0]});
    case Fn::abs:
      return is_signed(dtype) ? choose(call(Fn::less, {x[0], zero}), call(Fn::neg, x), x[0]) : x[0];
    // Vulkan leaves the remainder of a negative number undefined.
    case Fn::rem: return call(Fn::sub, {x[0], call(Fn::mul, {x[1], call(Fn::div, x)})});
    default: return is_pair(dtype) ? pair_call(fn, dtype, x) : integer_call(fn, dtype, x);
  }
}

std::string Syntax::integer_call(Fn fn, DType dtype, const Expressions& x) const {
  if (fn == Fn::bit_not) return wrapped(cat("(~", x[0], ")"), dtype);
  if (fn == Fn::min || fn == Fn::max) return invoke(to_string(fn), x);
  const bool shifts = fn == Fn::shift_left || fn == Fn::shift_right;
  const std::string result =
      infix(x[0], operator_of(fn), shifts ? convert(x[1], dtype, DType::u32) : x[1]);
  return is_comparison(fn) ? result : wrapped(result, dtype);
}

std::string Syntax::pair_call(Fn fn, DType dtype, const Expressions& x) const {
  switch (fn) {
    case Fn::bit_not: return cat("(~", x[0], ")");
    case Fn::add:
    case Fn::sub:
    case Fn::mul: return invoke(cat("pair_", fn), x);
    case Fn::div: return invoke(cat("pair_div", sign_of(dtype)), x);
    case Fn::less: return invoke(cat("pair_less", sign_of(dtype)), x);
    case Fn::less_equal: return cat("(!", call(Fn::less, dtype, {x[1], x[0]}), ")");
    case Fn::equal: return cat("all", infix(x[0], "==", x[1]));
    case Fn::min: return choose(call(Fn::less, dtype, x), x[0], x[1]);
    case Fn::max: return choose(call(Fn::less, dtype, x), x[1], x[0]);
    case Fn::shift_left: return invoke("pair_shift_left", {x[0], x[1] + ".x"});
    case Fn::shift_right:
      return invoke(cat("pair_shift_right", sign_of(dtype)), {x[0], x[1] + ".x"});
    default: return infix(x[0], operator_of(fn), x[1]);
  }
}

std::string Syntax::convert(const std::string& value, DType from, DType to) const {
  if (from == to) return value;
  if (compute_type(from) != from) return cat("from_", from, "(", value, ")");
  if (compute_type(to) != to) return cat("to_", to, "(", value, ")");
  if (to == DType::boolean) return call(Fn::not_equal, from, {value, literal({from, 0})});
  if (from == DType::boolean) return choose(value, literal(Scalar::of(to, 1)), literal({to, 0}));
  if (is_integer(to)) {
    return is_float(from) ? float_to_integer(value, from, to) : between_integers(value, from, to);
  }
  if (is_pair(from)) {
    ensure(type(to) == "f32", "f64 comes with 64-bit integers");
    return invoke(cat("pair_to_float", sign_of(from)), {value});
  }
  // A compiler would take a round trip through f32 for no change.
  return opaque(invoke(type(to), {value}), to);
}

std::string Syntax::between_integers(const std::string& value, DType from, DType to) const {
  if (bit_width(from) < 64 && bit_width(to) == 64) {
    if (is_pair(to)) {
      return is_signed(from) ? invoke("pair_of_signed", {value}) : invoke("vec2u", {value, "0u"});
    }
    return bitcast(type(to), invoke(is_signed(from) ? "i64" : "u64", {value}));
  }
  if (bit_width(from) == 64 && bit_width(to) < 64) {
    return from_words(to_words({&value, 1}, from), to, 1)[0];
  }
  return wrapped(type(from) == type(to) ? value : bitcast(type(to), value), to);
}

std::string Syntax::float_to_integer(const std::string& value, DType from, DType to) const {
  const Scalar lowest = Scalar::identity(Fn::max, to);
  const Scalar highest = Scalar::identity(Fn::min, to);
  const auto passes = [&](std::string_view symbol, double limit) {
    return infix(value, symbol, literal(Scalar::of(from, limit)));
  };
  std::string whole = invoke(is_pair(to) ? "pair_of_float" : type(to), {value});
  whole = choose(passes(">=", highest.to_double()), literal(highest), whole);
  whole = choose(passes("<=", lowest.to_double()), literal(lowest), whole);
  return choose(cat("is_nan", bit_width(from), "(", value, ")"), literal({to, 0}), whole);
}

Expressions Syntax::to_words(std::span<const std::string> elements, DType dtype) const {
  const int bits = bit_width(dtype);
  Expressions words;
  for (int i = 0; const std::string& element : elements) {
    if (is_pair(dtype)) {
      words.insert(words.end(), {element + ".x", element + ".y"});
    } else if (bits == 64) {
      const std::string whole = bitcast("u64", element);
      words.insert(words.end(), {cat("u32(", whole, ")"), cat("u32(", whole, " >> 32u)")});
    } else {
      std::string word = type(dtype) == "u32" ? element : bitcast("u32", element);
      if (dtype == DType::boolean) word = invoke("u32", {element});
      if (is_signed(dtype)) word = wrapped(word, find_dtype('u', bits).value());
      if (const int shift = i++ * bits % 32; shift == 0) {
        words.push_back(word);
      } else {
        words.back() = infix(words.back(), "|", infix(word, "<<", cat(shift, "u")));
      }
    }
  }
  return words;
}

Expressions Syntax::from_words(std::span<const std::string> words, DType dtype, int count) const {
  const int bits = bit_width(dtype);
  Expressions elements;
  for (int i = 0; i < count; ++i) {
    std::string word = words[i * bits / 32];
    if (bits == 64) {
      const std::string& high = words[2 * i + 1];
      elements.push_back(
          is_pair(dtype) ? invoke("vec2u", {word, high})
                         : bitcast(type(dtype), cat("(u64(", high, ") << 32u) | u64(", word, ")")));
      continue;
    }
    if (const int shift = i * bits % 32; shift != 0) word = infix(word, ">>", cat(shift, "u"));
    if (dtype == DType::boolean) {
      elements.push_back(infix(wrapped(word, DType::u8), "!=", "0u"));
    } else {
      elements.push_back(wrapped(type(dtype) == "u32" ? word : bitcast(type(dtype), word), dtype));
    }
  }
  return elements;
}

std::string Syntax::helpers_for(std::string_view text) const {
  std::string needed;
  for (std::string_view rest :
       {kPairHelpers, features_.f16 ? kNativeHalfHelpers : kHalfHelpers, kFloatHelpers}) {
    constexpr std::string_view kStart = "\nfn ";
    for (std::size_t at = 0; (at = rest.rfind(kStart)) != std::string_view::npos;) {
      const std::string_view helper = rest.substr(at + 1);
      const std::string_view call = helper.substr(3, helper.find('(') - 2);
      if (text.find(call) != std::string_view::npos || needed.find(call) != std::string::npos) {
        needed.insert(0, helper);
      }
      rest = rest.substr(0, at + 1);
    }
  }
  return needed;
}

}  // namespace treadle::wgsl
