#include "tiles/maths_library.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "tiles/maths.h"

namespace treadle::kernel {
namespace {

using std::numbers::pi;

/// Each part is what the ones before it leave over.
constexpr std::array kHalfPi{0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
constexpr std::array kHalfPiInFloats{0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
constexpr std::array kLn2{0x1.62e42fee00000p-1, 0x1.a39ef35793c76p-33};
constexpr std::array kLn2InFloats{0x1.62e4p-1, 0x1.7f7d1cp-20};

/// The bits of 2 / pi, from 96 places before the point.
constexpr auto kTwoOverPi = std::to_array<std::uint32_t>({
    0,          0,          0,          0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599,
    0x3C439041, 0xFE5163AB, 0xDEBBC561, 0xB7246E3A, 0x424DD2E0, 0x06492EEA, 0x09D1921C, 0xFE1DEB1C,
    0xB129A73E, 0xE88235F5, 0x2EBB4484, 0xE99C7026, 0xB45F7E41, 0x3991D639, 0x835339F4, 0x9C845F8B,
    0xBDF9283B, 0x1FF897FF, 0xDE05980F, 0xEF2F118B, 0x5A0A6D1F, 0x6D367ECF, 0x27CB09B7, 0x4F463F66,
    0x9E5FEA2D, 0x7527BAC7, 0xEBE5F17B, 0x3D0739F7, 0x8A5292EA, 0x6BFB5FB1, 0x1F8D5D08, 0x56033046,
});

Value equal(Value a, double b) { return call(Fn::equal, a, a.like(b)); }
Value left(Value a, int count) { return call(Fn::shift_left, a, a.like(count)); }
Value right(Value a, int count) { return call(Fn::shift_right, a, a.like(count)); }
Value is_set(Value integer, int bit) { return ~equal(integer & integer.like(bit), 0); }
double inverse_factorial(int n) { return 1 / std::tgamma(n + 1.0); }

/// A number, and what rounding took from it.
struct Split {
  Value head;
  Value tail;
};

/// The functions in one type. Series are Taylor's, cut where that type no longer sees their terms.
class Library {
 public:
  Library(Value x, const Target& target)
      : builder_(*x.builder),
        target_(target),
        dtype_(x.dtype()),
        wide_(dtype_ == DType::f64),
        bits_(wide_ ? DType::i64 : DType::i32),
        mantissa_(wide_ ? 52 : 23),
        bias_(wide_ ? 1023 : 127) {}

  Value unary(Fn fn, Value x) const {
    const Value size = call(Fn::abs, x);
    switch (fn) {
      case Fn::exp:
      case Fn::expm1: return exponential(fn, x);
      case Fn::log: return logarithm(x).head;
      case Fn::log1p: return log1p(x);
      case Fn::tanh: return signed_like(x, tanh(size));
      case Fn::erf: return signed_like(x, erf(size));
      case Fn::sin:
      case Fn::tan: return signed_like(x, circular(fn, size));
      case Fn::cos: return circular(fn, size);
      case Fn::atan: return signed_like(x, atan(size));
      case Fn::asin: return signed_like(x, atan(size / call(Fn::sqrt, (c(1) - x) * (c(1) + x))));
      case Fn::acos: return c(2) * atan(call(Fn::sqrt, (c(1) - x) / (c(1) + x)));
      case Fn::sinh: return signed_like(x, sinh(size));
      case Fn::cosh: return half_exp(size) + c(0.25) / half_exp(size);
      case Fn::asinh: return signed_like(x, asinh(size));
      case Fn::acosh: return acosh(x);
      case Fn::atanh: return signed_like(x, c(0.5) * of(Fn::log1p, (size + size) / (c(1) - size)));
      default: bug(cat(fn, " is not spelled out"));
    }
  }

  Value pow(Value x, Value y) const {
    const Value base = call(Fn::abs, x);
    const auto [head, tail] = logarithm(base);
    const Value product = y * head;
    const Value lost = fma(y, tail, fma(y, head, -product));
    const Value rough = of(Fn::exp, product);
    Value size = select((rough < c(kInfinity)) & (c(0) < rough), fma(rough, lost, rough), rough);

    // Whole powers of whole numbers are exact for as long as they can be.
    const Value count = cast(y, DType::i32);
    Value exact = c(1);
    Value square = base;
    for (int bit = 1; bit < 64; bit *= 2, square = square * square) {
      exact = select(is_set(count, bit), exact * square, exact);
    }
    const Value fits = (c(0) <= y) & (y < c(64)) & (exact <= c(std::ldexp(2, mantissa_)));
    size = select(is_whole(x) & is_whole(y) & fits, exact, size);

    const Value odd = is_whole(y) & ~is_whole(y * c(0.5));
    const Value undefined = (x < c(0)) & (base < c(kInfinity)) & ~is_whole(y);
    const Value one =
        equal(y, 0) | equal(x, 1) | (equal(base, 1) & equal(call(Fn::abs, y), kInfinity));
    return select(one, c(1), select(undefined, c(NAN), select(odd, signed_like(x, size), size)));
  }

  /// Takes off the largest power of two times `y` that fits, which is exact, until none does.
  Value remainder(Value x, Value y) const {
    const Value divisor = call(Fn::abs, y);
    const Value defined = (call(Fn::abs, x) < c(kInfinity)) & (c(0) < divisor);
    const Variable rest = builder_.variable(select(defined, call(Fn::abs, x), c(NAN)));
    const Variable again = builder_.variable(any(divisor <= rest.get()));
    const Value fraction = decompose(divisor).first;
    builder_.repeat(again, [&] {
      const Value now = rest.get();
      const auto [leading, exponent] = decompose(now);
      const Value part = scaled(fraction, exponent - cast(leading < fraction, bits_));
      rest.set(select(divisor <= now, now - part, now));
      again.set(any(divisor <= rest.get()));
    });
    return signed_like(x, rest.get());
  }

 private:
  Value c(double number) const { return builder_.constant(dtype_, number); }
  Value integer(std::int64_t number) const { return builder_.constant(bits_, number); }
  Value of(Fn fn, Value x) const { return apply(fn, {x}, target_); }
  static Value is_whole(Value x) { return call(Fn::equal, x, call(Fn::floor, x)); }

  /// `value`, negated if the sign of `x` is set.
  Value signed_like(Value x, Value value) const {
    const Value sign = bitcast(x, bits_) & bitcast(c(-0.0), bits_);
    return bitcast(bitcast(value, bits_) ^ sign, dtype_);
  }

  /// The sum of `coefficient(k)` x^k, to so many terms in f32 or in f64.
  template <class Coefficient>
  Value series(Value x, int narrow_terms, int wide_terms, const Coefficient& coefficient) const {
    int k = (wide_ ? wide_terms : narrow_terms) - 1;
    Value sum = c(coefficient(k));
    while (k-- > 0) sum = fma(sum, x, c(coefficient(k)));
    return sum;
  }

  /// x times 2^exponent, in two steps so that each factor is normal.
  Value scaled(Value x, Value exponent) const {
    const auto power = [&](Value n) {
      return bitcast(left(n + integer(bias_), mantissa_), dtype_);
    };
    const Value half = right(exponent, 1);
    return x * power(half) * power(exponent - half);
  }

  /// A fraction in [1, 2) and an exponent, for a positive x.
  std::pair<Value, Value> decompose(Value x) const {
    const Value subnormal = x < c(std::ldexp(1, 1 - bias_));
    const Value bits = bitcast(select(subnormal, x * c(0x1p60), x), bits_);
    const Value exponent = right(bits, mantissa_) - integer(bias_);
    return {bitcast(bits - left(exponent, mantissa_), dtype_),
            exponent - select(subnormal, integer(60), integer(0))};
  }

  Value exponential(Fn fn, Value argument) const {
    ensure(wide_, "f32 has faster forms");
    const Value x = min(max(argument, c(-750)), c(710));
    const Value n = call(Fn::round, x * c(std::numbers::log2e));
    const Value r = fma(n, c(-kLn2[1]), fma(n, c(-kLn2[0]), x));
    const Value small =
        fma(r * r, series(r, 0, 12, [](int k) { return inverse_factorial(k + 2); }), r);
    const Value whole = scaled(small + c(1), cast(n, bits_));
    if (fn == Fn::exp) return whole;
    return select(equal(x, 0), x, select(equal(n, 0), small, whole - c(1)));
  }

  /// log(x) = n log(2) + 2 atanh((m - 1) / (m + 1)), where x = 2^n m and m is near 1.
  Split logarithm(Value x) const {
    const auto [fraction, exponent] = decompose(x);
    const Value high = c(std::numbers::sqrt2) < fraction;
    const Value n = cast(cast(exponent, DType::i32) + cast(high, DType::i32), dtype_);
    const Value f = select(high, fraction * c(0.5), fraction) - c(1);
    const Value s = f / (f + c(2));
    const Value lost = fma(-s, f, f - (s + s)) / (f + c(2));
    const Value rest = s * s * s * series(s * s, 5, 11, [](int k) { return 2.0 / (2 * k + 3); });
    const auto& ln2 = wide_ ? kLn2 : kLn2InFloats;
    const Split first = add(n * c(ln2[0]), s + s);
    const Split sum = add(first.head, first.tail + fma(n, c(ln2[1]), fma(lost, c(2), rest)));
    const Value undefined = select(equal(x, 0), c(-kInfinity), c(NAN));
    return {select(c(0) < x, select(x < c(kInfinity), sum.head, x), undefined), sum.tail};
  }

  /// For an `a` that is 0 or larger than `b`.
  static Split add(Value a, Value b) {
    const Value sum = a + b;
    return {sum, b - (sum - a)};
  }

  Value log1p(Value x) const {
    const Value sum = x + c(1);
    return select(equal(sum, 1) | equal(x, kInfinity), x, of(Fn::log, sum) * (x / (sum - c(1))));
  }

  // These take a magnitude.

  Value tanh(Value x) const {
    const Value grown = of(Fn::expm1, min(x + x, c(50)));
    return grown / (grown + c(2));
  }

  /// A series whose terms are all positive.
  Value erf(Value x) const {
    constexpr int kTerms = 110;
    const Value limited = min(x, c(6));
    const Value square = limited * limited;
    const Variable sum = builder_.variable(splat(c(1), x.lanes()));
    builder_.count_to(builder_.constant(DType::i32, kTerms), [&](Value k) {
      sum.set(fma(sum.get(), square / (c(kTerms + 0.5) - cast(k, dtype_)), c(1)));
    });
    const Value result =
        c(2 * std::numbers::inv_sqrtpi) * limited * sum.get() * of(Fn::exp, -square);
    return select(c(6) <= x, c(1), min(result, c(1)));
  }

  Value atan(Value x) const {
    const Value steep = c(std::numbers::sqrt2 + 1) < x;
    const Value middling = c(std::numbers::sqrt2 - 1) < x;
    const Value t = select(steep, c(-1), select(middling, x - c(1), x)) /
                    select(steep, x, select(middling, x + c(1), c(1)));
    const Value tail = series(-(t * t), 8, 20, [](int k) { return -1.0 / (2 * k + 3); });
    return select(steep, c(pi / 2), select(middling, c(pi / 4), c(0))) + fma(t * t * t, tail, t);
  }

  /// e^x / 2, which is finite for a little longer than e^x.
  Value half_exp(Value x) const {
    const Value root = of(Fn::exp, x * c(0.5));
    return root * c(0.5) * root;
  }

  Value sinh(Value x) const {
    const Value grown = of(Fn::expm1, x);
    return select(x < c(20), c(0.5) * (grown + grown / (grown + c(1))), half_exp(x));
  }

  /// log1p(near), or log(2 x) where x is so large that `near` may have overflowed.
  Value inverse_hyperbolic(Value x, Value near) const {
    const Value large = c(0x1p56) < x;
    return of(Fn::log1p, select(large, x, near)) + select(large, c(std::numbers::ln2), c(0));
  }
  Value asinh(Value x) const {
    return inverse_hyperbolic(x, x + x * x / (c(1) + call(Fn::sqrt, fma(x, x, c(1)))));
  }
  Value acosh(Value x) const {
    const Value t = x - c(1);
    return select(t < c(0), c(NAN), inverse_hyperbolic(x, t + call(Fn::sqrt, t * (t + c(2)))));
  }

  Value circular(Fn fn, Value x) const {
    const Value turns = call(Fn::round, x * c(2 / pi));
    Value near = x;
    for (const double part : wide_ ? kHalfPi : kHalfPiInFloats) near = fma(turns, c(-part), near);
    const Variable rest = builder_.variable(near);
    const Variable quarters = builder_.variable(cast(turns, DType::u32));
    const Value far = (c(wide_ ? 0x1p28 : 0x1p15) < x) & (x < c(kInfinity));
    builder_.branch(any(far), [&] {
      const auto [count, angle] = reduce_exactly(x);
      quarters.set(select(far, count, quarters.get()));
      rest.set(select(far, angle, near));
    });

    const Value r = rest.get();
    const Value minus_square = -(r * r);
    const Value sine =
        fma(r * minus_square,
            series(minus_square, 4, 8, [](int k) { return inverse_factorial(2 * k + 3); }), r);
    const Value cosine = series(minus_square, 6, 9, [](int k) { return inverse_factorial(2 * k); });
    const Value count = quarters.get() + builder_.constant(DType::u32, fn == Fn::cos ? 1 : 0);
    const Value odd = is_set(count, 1);
    const Value wave = select(odd, cosine, sine);
    if (fn == Fn::tan) return wave / select(odd, -sine, cosine);
    return select(is_set(count, 2), -wave, wave);
  }

  /// The words of 2 / pi from bit `first` of the table on, the lowest first.
  std::vector<Value> window(Value first, int count) const {
    const Value place = right(first, 5);
    const Value shift = cast(first & first.like(31), DType::u64);
    const auto word = [&](int k) {
      Value found = builder_.constant(DType::u32, 0);
      for (int i = 0; i <= (bias_ - mantissa_ + 94) / 32; ++i) {
        found = select(equal(place, i), found.like(kTwoOverPi.at(i + k)), found);
      }
      return cast(found, DType::u64);
    };
    std::vector<Value> words;
    for (int k = count; k-- > 0;) {
      words.push_back(right(call(Fn::shift_left, left(word(k), 32) | word(k + 1), shift), 32));
    }
    return words;
  }

  /// The nearest number of quarter turns, modulo 4, and the angle that remains. The mantissa is
  /// multiplied by just those bits of 2 / pi that make neither whole turns nor nothing.
  std::pair<Value, Value> reduce_exactly(Value x) const {
    const int count = wide_ ? 6 : 3;
    const auto [fraction, exponent] = decompose(x);
    const std::vector<Value> factor =
        window(cast(exponent + integer(94 - mantissa_), DType::i32), count);
    const Value digits =
        cast(bitcast(fraction, bits_) - left(integer(bias_ - 1), mantissa_), DType::u64);
    const Value mask = digits.like(0xFFFFFFFF);
    std::vector<Value> words(count, digits.like(0));
    for (int half = 0; half < (wide_ ? 2 : 1); ++half) {
      Value carry = digits.like(0);
      for (int k = half; k < count; ++k) {
        const Value sum = (right(digits, 32 * half) & mask) * factor[k - half] + words[k] + carry;
        words[k] = sum & mask;
        carry = right(sum, 32);
      }
    }
    const Value top = cast(words.back(), DType::u32);
    const Value negative = is_set(top, 1 << 29);
    const Value flip = select(negative, top.like(0xFFFFFFFF), top.like(0));
    Value angle = c(0);
    // Pieces of 16 bits convert exactly, and the sum rounds about once.
    for (int piece = 0; piece < 2 * count; ++piece) {
      const Value word = cast(words[piece / 2], DType::u32) ^ flip;
      const Value bits =
          right(word, piece % 2 * 16) & top.like(piece + 1 < 2 * count ? 0xFFFF : 0x1FFF);
      angle = fma(cast(bits, dtype_), c(std::ldexp(1, 16 * piece + 2 - 32 * count)), angle);
    }
    const auto& half_pi = wide_ ? kHalfPi : kHalfPiInFloats;
    angle = fma(angle, c(half_pi[0]), angle * c(half_pi[1]));
    return {right(top + top.like(1 << 29), 30), select(negative, -angle, angle)};
  }

  Builder& builder_;
  const Target& target_;
  DType dtype_;
  bool wide_;
  DType bits_;
  int mantissa_;
  int bias_;
};

}  // namespace

Value spell_out(Fn fn, const std::vector<Value>& operands, const Target& target) {
  const Library library(operands[0], target);
  if (fn == Fn::pow) return library.pow(operands[0], operands[1]);
  return fn == Fn::rem ? library.remainder(operands[0], operands[1])
                       : library.unary(fn, operands[0]);
}

}  // namespace treadle::kernel
