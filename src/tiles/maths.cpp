#include "tiles/maths.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <ranges>

#include "tiles/maths_library.h"
#include "tiles/thread_ops.h"

namespace treadle::kernel {
namespace {

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

// Coefficients, lowest power first. They are minimax fits of the relative error.

/// e^r for |r| <= ln 2.
constexpr std::array kExpWide{1.0F,        1.0F,         0.50000036F,   0.16666618F,
                              0.04166123F, 0.008335935F, 0.0014104781F, 0.00019629797F};
/// e^r for |r| <= ln 2 / 2.
constexpr std::array kExpNarrow{1.0F,        0.9999997F, 0.49999148F,
                                0.16667649F, 0.0418982F, 0.008289651F};
/// (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2.
constexpr std::array kExpTail{0.49999997F, 0.16666539F, 0.041667223F, 0.008367181F, 0.0013882396F};
/// (sin r - r) / r^3, in powers of r^2, for |r| <= pi / 2.
constexpr std::array kSinTail{-0.16666658F, 0.00833305F, -0.00019808306F, 2.6027758e-06F};
/// (log(1 + f) - f) / f^2 for 1 + f between sqrt(1/2) and sqrt(2).
constexpr std::array kLogTail{-0.4999999F,  0.33333948F, -0.25001782F, 0.19962151F,
                              -0.16570109F, 0.14916925F, -0.1430936F,  0.087394305F};

/// log2(1 - erf(x)) / x for x >= 0, fitted for the absolute error of erf. It falls without bound.
constexpr std::array kErfTail{-1.627889F, -0.91850936F, -0.14866564F, 0.029590052F, -0.0029441606F};

/// x P(x^2) / Q(x^2), for a function that runs from -1 to 1.
template <std::size_t N>
struct OddRational {
  float limit;  ///< The first x at which the quotient, computed in f32, is 1.
  std::array<float, N> p;
  std::array<float, N> q;
};
constexpr OddRational<5> kTanh{8.085603F,
                               {1.0F, 0.13419579F, 0.0035416163F, 2.1379745e-05F, 1.44578145e-08F},
                               {1.0F, 0.46752903F, 0.026051436F, 0.0003361425F, 8.2199443e-07F}};
constexpr OddRational<6> kErf{
    3.613023F,
    {1.1283791F, 0.18789986F, 0.052479975F, 0.0036740198F, 0.00028567633F, 2.1082592e-06F},
    {1.0F, 0.4998548F, 0.113129824F, 0.014785073F, 0.0011455215F, 3.8731778e-05F}};

Value clamp(Value x, double low, double high) { return min(max(x, x.like(low)), x.like(high)); }

Value polynomial(Value x, std::span<const float> coefficients, double scale = 1) {
  Value sum = x.like(coefficients.back() * scale);
  for (const float coefficient : coefficients | std::views::reverse | std::views::drop(1)) {
    sum = fma(sum, x, x.like(coefficient * scale));
  }
  return sum;
}

/// a / b, for a b that is far from both 0 and overflow. That spares a GPU its division's slow path.
Value quotient(Value a, Value b, const Target& target) {
  if (!target.is_gpu()) return a / b;
  const Value inverse = estimate(Estimate::reciprocal, b);
  const Value rough = a * inverse;
  return fma(-fma(b, rough, -a), inverse, rough);
}

struct Reduced {
  Value power;  ///< 2^(n + shift), or 0 where that exponent is -127.
  Value rest;
  Value rough_rest;  ///< It takes the step to be a float, and so is off by up to n * 2^-25 steps.
};

/// Splits x into n * step + rest, for the nearest integer n.
Reduced reduce(Value x, double step, int shift = 0) {
  // Adding this rounds to an integer, and leaves a biased exponent in the low bits.
  const Value rounder = x.like(0x1.8p23 + kExponentBias + shift);
  const Value biased = fma(x, x.like(1 / step), rounder);
  const Value n = biased - rounder;
  const Value bits = bitcast(biased, DType::u32);
  const double head = static_cast<float>(step);
  const Value rough = fma(n, x.like(-head), x);
  return {bitcast(call(Fn::shift_left, bits, bits.like(kMantissaBits)), DType::f32),
          fma(n, x.like(head - step), rough), rough};
}

/// The power of two is applied in two halves, which reaches both subnormals and infinity. At the
/// lower limit each is exactly 0, so masked scores cost no slow underflow.
Value exp(Value x, const Target& target) {
  const auto [half, rest, rough] = reduce(clamp(x, -176, 100), 2 * std::numbers::ln2);
  // Only a target with a library promises enough of its estimate.
  const Value small = target.is_gpu() && target.maths_library
                          ? estimate(Estimate::exp2, rest * x.like(std::numbers::log2e))
                          : polynomial(rest, kExpWide);
  return small * half * half;
}

/// 2^n / (2^n + e^-rest). Both terms are scaled, so that 2^n is normal when the result is not.
Value sigmoid(Value x, const Target& target) {
  constexpr int kShift = 32;
  const auto [power, rest, rough] = reduce(clamp(x, -110.2, 20), std::numbers::ln2, kShift);
  return quotient(power, power + polynomial(-rest, kExpNarrow, std::ldexp(1.0, kShift)), target);
}

Value log(Value x) {
  const Value subnormal = x < x.like(std::numeric_limits<float>::min());
  const Value bits = bitcast(select(subnormal, x * x.like(0x1p23), x), DType::i32);
  const Value point = bits.like(kMantissaBits);
  const Value lowest = bits.like(std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2));
  const Value exponent = call(Fn::shift_right, bits - lowest, point);
  const Value f = bitcast(bits - call(Fn::shift_left, exponent, point), DType::f32) - x.like(1);
  const Value n = cast(exponent, DType::f32) - select(subnormal, x.like(kMantissaBits), x.like(0));
  const Value result = fma(n, x.like(std::numbers::ln2), fma(f * f, polynomial(f, kLogTail), f));
  const Value undefined = select(call(Fn::equal, x, x.like(0)), x.like(-kInfinity), x.like(NAN));
  return select(x.like(0) < x, select(x < x.like(kInfinity), result, x), undefined);
}

Value magnitude(Value x) { return x.builder->map(Fn::abs, {x}); }

/// `result`, except that a tiny `x` stands for itself, with its sign and every bit of a subnormal.
Value unless_tiny(Value x, Value result) {
  return select(magnitude(x) < x.like(0x1p-24), x, result);
}

Value expm1(Value x) {
  const auto [half, rest, rough] = reduce(clamp(x, -20, 89), std::numbers::ln2, -1);
  const Value small = fma(rest * rest, polynomial(rest, kExpTail), rest);
  return unless_tiny(x, fma(half, small, half - x.like(0.5)) * x.like(2));
}

Value log1p(Value x) {
  const Value sum = x + x.like(1);
  const Value lost = (x - (sum - x.like(1))) / sum;  // What rounding took from the logarithm.
  return unless_tiny(x, log(sum) + select(call(Fn::equal, lost, lost), lost, x.like(0)));
}

/// sin or cos. Three floats of pi serve moderate arguments, and the library takes the others.
Value sine(Fn fn, Value x) {
  constexpr std::array kPi{3.1415927F, -8.742278e-08F, -3.430249e-15F};
  const Value phase = x.like(fn == Fn::cos ? 0.5 : 0);
  const Value rounder = x.like(0x1.8p23);
  const Value biased = fma(x, x.like(std::numbers::inv_pi), phase) + rounder;
  const Value turns = biased - rounder - phase;
  Value rest = x;
  for (const float part : kPi) rest = fma(turns, x.like(-part), rest);
  const Value square = rest * rest;
  const Value wave = fma(rest * square, polynomial(square, kSinTail), rest);
  const Value bits = bitcast(clamp(wave, -1, 1), DType::u32);
  const Value sign = call(Fn::shift_left, bitcast(biased, DType::u32), bits.like(31));
  const Value near = bitcast(bits ^ sign, DType::f32);

  Builder& builder = *x.builder;
  const Variable result = builder.variable(fn == Fn::sin ? unless_tiny(x, near) : near);
  const Value far = x.like(0x1p15) < magnitude(x);
  builder.branch(any(far), [&] { result.set(select(far, builder.map(fn, {x}), near)); });
  return result.get();
}

template <std::size_t N>
Value evaluate(const OddRational<N>& function, Value argument, const Target& target) {
  const Value x = clamp(argument, -function.limit, function.limit);
  const Value square = x * x;
  const Value numerator = x * polynomial(square, function.p);
  return quotient(numerator, polynomial(square, function.q), target);
}

Value divide(Fn fn, Value a, Value b) {
  if (b.constant() && b.constant()->to_int() > 0) return call(fn, a, b);
  const Value by_zero = call(Fn::equal, b, b.like(0));
  const Value negates =
      is_signed(b.dtype()) ? call(Fn::equal, b, b.like(-1)) : ~b.builder->always();
  const Value result = call(fn, a, select(by_zero | negates, b.like(1), b));
  return fn == Fn::rem ? result : select(by_zero, a.like(0), select(negates, -a, result));
}

Value shift(Fn fn, Value a, Value count) {
  const Value last = a.like(bit_width(a.dtype()) - 1);
  const Value low_bits = count & last;
  const Value in_range = call(Fn::equal, count, low_bits);
  if (fn == Fn::shift_right && is_signed(a.dtype()))
    return call(fn, a, select(in_range, count, last));
  return select(in_range, call(fn, a, low_bits), a.like(0));
}

}  // namespace

Value apply(Fn fn, const std::vector<Value>& operands, const Target& target) {
  const Value x = operands.front();
  const DType dtype = x.dtype();
  if (compute_type(dtype) != dtype) {
    std::vector<Value> wide = operands;
    for (Value& operand : wide) operand = cast(operand, compute_type(dtype));
    const Value result = apply(fn, wide, target);
    return is_comparison(fn) ? result : cast(result, dtype);
  }
  if (is_integer(dtype)) {
    if (fn == Fn::div || fn == Fn::rem) return divide(fn, x, operands[1]);
    if (fn == Fn::shift_left || fn == Fn::shift_right) return shift(fn, x, operands[1]);
  }
  if (dtype == DType::f32) {
    switch (fn) {
      case Fn::exp: return exp(x, target);
      case Fn::expm1: return expm1(x);
      case Fn::log: return log(x);
      case Fn::log1p: return log1p(x);
      case Fn::sin:
      case Fn::cos:
        if (target.is_gpu()) break;
        return sine(fn, x);
      case Fn::tanh: return evaluate(kTanh, x, target);
      case Fn::erf: return evaluate(kErf, x, target);
      case Fn::sigmoid: return sigmoid(x, target);
      default: break;
    }
  }
  if (fn == Fn::sigmoid) return x.like(1) / (x.like(1) + apply(Fn::exp, {-x}, target));
  // A CPU's library takes one element at a time. Only the tangent is too long to inline instead.
  const bool wants_vectors = !target.is_gpu() && dtype == DType::f32 && fn != Fn::tan;
  if ((wants_vectors || !target.maths_library) && is_float(dtype) &&
      (is_transcendental(fn) || fn == Fn::rem)) {
    return spell_out(fn, operands, target);
  }
  return x.builder->map(fn, operands);
}

Value apply_roughly(Fn fn, const std::vector<Value>& operands, const Target& target) {
  const Value x = operands.front();
  if (!target.is_gpu() || x.dtype() != DType::f32) return apply(fn, operands, target);
  if (fn == Fn::sigmoid) {
    const Value power = estimate(Estimate::exp2, x * x.like(-std::numbers::log2e));
    return estimate(Estimate::reciprocal, power + x.like(1));
  }
  if (fn != Fn::erf) return apply(fn, operands, target);
  const Value size = magnitude(x);
  const Value tail = estimate(Estimate::exp2, size * polynomial(size, kErfTail));
  const Value bits = bitcast(x, DType::u32);
  return bitcast(bitcast(x.like(1) - tail, DType::u32) | (bits & bits.like(0x1p31)), DType::f32);
}

Value softmax_weight(Value x, const Target& target, int shift) {
  if (x.dtype() != DType::f32) return apply(Fn::exp, {x}, target) * x.like(std::ldexp(1.0, shift));
  if (!target.is_gpu()) {
    // At the lower limit the power is exactly 0.
    const Value least = x.like(-88 - shift * std::numbers::ln2);
    const Reduced parts = reduce(max(x, least), std::numbers::ln2, shift);
    return polynomial(parts.rough_rest, kExpNarrow) * parts.power;
  }
  const Value log2e = x.like(std::numbers::log2e);
  return estimate(Estimate::exp2, shift == 0 ? x * log2e : fma(x, log2e, x.like(shift)));
}

}  // namespace treadle::kernel
