#include "tiles/butterfly.h"

#include <cmath>
#include <numbers>

namespace treadle::kernel {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Complex scaled(const Complex& a, double by) { return {a.re * a.re.like(by), a.im * a.re.like(by)}; }
Complex add_scaled(const Complex& sum, const Complex& a, double by) {
  return {fma(a.re, a.re.like(by), sum.re), fma(a.im, a.re.like(by), sum.im)};
}

/// x e^(-2 pi i k / period).
Complex turned(Complex x, int k, int period) {
  for (k *= 4; k >= period; k -= period) x = {x.im, -x.re};
  if (k == 0) return x;
  const double angle = kTurn / 4 * k / period;
  return x * Complex{x.re.like(std::cos(angle)), x.re.like(-std::sin(angle))};
}

/// Taylor's series in `square` of cos, if `first` is 0, or of sin(x) / x, up to an eighth of a
/// turn.
Value series(Value square, int first) {
  const int last = first + (square.dtype() == DType::f64 ? 16 : 10 - 2 * first);
  const auto coefficient = [&](int power) {
    return square.like((power / 2 % 2 == 0 ? 1 : -1) / std::tgamma(power + 1));
  };
  Value sum = coefficient(last);
  for (int power = last - 2; power >= 0; power -= 2) sum = fma(sum, square, coefficient(power));
  return sum;
}

/// e^(-2 pi i k / period) for a whole k from 0 to `most`, which is at most `period`.
Complex root_of(Value k, std::int64_t most, std::int64_t period) {
  Builder& builder = *k.builder;
  const auto whole = static_cast<double>(period);
  const bool small = most * 8 <= period;
  const Value quarters = builder.map(Fn::round, {k * k.like(4 / whole)});
  const Value angle = (small ? k : fma(quarters, k.like(-whole / 4), k)) * k.like(-kTurn / whole);
  const Value square = angle * angle;
  Complex root{series(square, 0), angle * series(square, 1)};
  if (small) return root;
  const auto is = [&](int count) { return builder.map(Fn::equal, {quarters, k.like(count)}); };
  const Value odd = is(1) | is(3);
  const Value opposite = is(2) | is(3);
  root = {select(odd, root.im, root.re), select(odd, -root.re, root.im)};
  return {select(opposite, -root.re, root.re), select(opposite, -root.im, root.im)};
}

/// Terms at equal distances from the two ends share their cosines and sines.
std::vector<Complex> odd_butterfly(const std::vector<Complex>& x) {
  const int n = static_cast<int>(x.size());
  std::vector<Complex> result(n, x[0]);
  for (int k = 1; 2 * k < n; ++k) {
    result[0] = result[0] + (x[k] + x[n - k]);
    Complex even = x[0];
    Complex odd = scaled(x[1] - x[n - 1], std::sin(kTurn * k / n));
    for (int j = 1; 2 * j < n; ++j) {
      const double angle = kTurn * (j * k % n) / n;
      even = add_scaled(even, x[j] + x[n - j], std::cos(angle));
      if (j > 1) odd = add_scaled(odd, x[j] - x[n - j], std::sin(angle));
    }
    result[k] = even + turned(odd, 1, 4);
    result[n - k] = even - turned(odd, 1, 4);
  }
  return result;
}

}  // namespace

Complex operator+(const Complex& a, const Complex& b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(const Complex& a, const Complex& b) { return {a.re - b.re, a.im - b.im}; }

Complex operator*(const Complex& a, const Complex& b) {
  return {fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re)};
}

Complex unit_root(Builder& builder, DType dtype, const Dim& k, std::int64_t period) {
  return root_of(cast(cast(builder.value(k), DType::i32), dtype), period, period);
}

std::vector<Complex> twiddles(Builder& builder, DType dtype, const Dim& k, int count,
                              std::int64_t period) {
  // Errors grow with each product, so the fourth power starts afresh.
  constexpr int kFresh = 4;
  const Value number = cast(cast(builder.value(k), DType::i32), dtype);
  std::vector<Complex> powers;
  for (int t = 1; t < count; ++t) {
    const int part = t < kFresh ? 1 : t % kFresh == 0 ? kFresh : t % kFresh;
    powers.push_back(t == part ? root_of(number * number.like(t), period / count * t, period)
                               : powers[t - part - 1] * powers[part - 1]);
  }
  return powers;
}

std::vector<Complex> butterfly(const std::vector<Complex>& x) {
  const int n = static_cast<int>(x.size());
  if (n == 2) return {x[0] + x[1], x[0] - x[1]};
  int parts = n > 4 && n % 4 == 0 ? 4 : 2;
  while (parts < n && n % parts != 0) ++parts;
  if (parts >= n) return odd_butterfly(x);

  const int length = n / parts;
  std::vector<std::vector<Complex>> inner(parts);
  for (int i = 0; i < n; ++i) inner[i % parts].push_back(x[i]);
  for (std::vector<Complex>& part : inner) part = butterfly(part);
  std::vector<Complex> result(n);
  for (int k = 0; k < length; ++k) {
    std::vector<Complex> outer(parts);
    for (int part = 0; part < parts; ++part) outer[part] = turned(inner[part][k], part * k, n);
    outer = butterfly(outer);
    for (int part = 0; part < parts; ++part) result[k + part * length] = outer[part];
  }
  return result;
}

}  // namespace treadle::kernel
