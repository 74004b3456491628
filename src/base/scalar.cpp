#include "base/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace treadle {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::uint64_t ones(int count) { return count == 64 ? ~0ULL : (1ULL << count) - 1; }

/// A 16-bit IEEE-style float.
struct Half {
  int mantissa;
  int bias;

  explicit Half(DType dtype)
      : mantissa(dtype == DType::f16 ? 10 : 7), bias(dtype == DType::f16 ? 15 : 127) {}
  std::uint64_t infinity() const { return ones(15) & ~ones(mantissa); }

  std::uint64_t encode(double value) const {
    const std::uint64_t sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return sign | infinity() | (1U << (mantissa - 1));
    if (std::isinf(value)) return sign | infinity();
    const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
    const double steps = std::nearbyint(std::ldexp(std::abs(value), mantissa - exponent));
    // The leading one of `steps` carries into the exponent field.
    const auto magnitude = (static_cast<std::uint64_t>(exponent + bias - 1) << mantissa) +
                           static_cast<std::uint64_t>(steps);
    return sign | std::min(magnitude, infinity());
  }

  double decode(std::uint64_t bits) const {
    const std::uint64_t magnitude = bits & ones(15);
    const auto field = static_cast<int>(magnitude >> mantissa);
    const auto steps = (magnitude & ones(mantissa)) + (field > 0 ? 1ULL << mantissa : 0);
    double value = std::ldexp(static_cast<double>(steps), std::max(field, 1) - bias - mantissa);
    if (magnitude == infinity()) value = kInfinity;
    if (magnitude > infinity()) value = std::numeric_limits<double>::quiet_NaN();
    return bits == magnitude ? value : -value;
  }
};

std::uint64_t saturate(DType dtype, double value) {
  const int digits = bit_width(dtype) - (is_signed(dtype) ? 1 : 0);
  const double limit = std::ldexp(1.0, digits);
  if (std::isnan(value)) return 0;
  if (value >= limit) return ones(digits);
  if (is_unsigned(dtype)) return value <= 0 ? 0 : static_cast<std::uint64_t>(value);
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(std::max(value, -limit))) &
         ones(bit_width(dtype));
}

}  // namespace

Scalar Scalar::from_double(DType dtype, double value) {
  switch (dtype) {
    case DType::boolean: return {dtype, value != 0 ? 1U : 0U};
    case DType::f16:
    case DType::bf16: return {dtype, Half(dtype).encode(value)};
    case DType::f32: return {dtype, std::bit_cast<std::uint32_t>(static_cast<float>(value))};
    case DType::f64: return {dtype, std::bit_cast<std::uint64_t>(value)};
    default: return {dtype, saturate(dtype, value)};
  }
}

Scalar Scalar::from_int(DType dtype, std::int64_t value) {
  if (is_integer(dtype)) return {dtype, static_cast<std::uint64_t>(value) & ones(bit_width(dtype))};
  return from_double(dtype,
                     dtype == DType::f32 ? static_cast<float>(value) : static_cast<double>(value));
}

Scalar Scalar::identity(Fn fn, DType dtype) {
  switch (fn) {
    case Fn::add:
    case Fn::bit_or:
    case Fn::bit_xor: return from_int(dtype, 0);
    case Fn::mul: return from_int(dtype, 1);
    case Fn::bit_and: return from_int(dtype, -1);
    case Fn::min: return from_double(dtype, kInfinity);
    case Fn::max: return from_double(dtype, -kInfinity);
    default: bug(cat(fn, " is not a reduction"));
  }
}

double Scalar::to_double() const {
  switch (dtype) {
    case DType::f16:
    case DType::bf16: return Half(dtype).decode(bits);
    case DType::f32: return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case DType::f64: return std::bit_cast<double>(bits);
    case DType::u64: return static_cast<double>(bits);
    default: return static_cast<double>(to_int());
  }
}

std::int64_t Scalar::to_int() const {
  const int spare = is_signed(dtype) ? 64 - bit_width(dtype) : 0;
  return static_cast<std::int64_t>(bits << spare) >> spare;
}

Scalar Scalar::cast(DType to) const {
  if (is_float(dtype) || (dtype == DType::u64 && is_float(to))) return from_double(to, to_double());
  return from_int(to, to_int());
}

}  // namespace treadle
