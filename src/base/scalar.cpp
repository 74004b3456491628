#include "base/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/float_format.h"

namespace treadle {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

std::uint64_t ones(int count) { return count == 64 ? ~0ULL : (1ULL << count) - 1; }

/// Rounds to a float with a sign and at most 16 bits.
std::uint64_t encode(DType dtype, double value) {
  const FloatFormat format = FloatFormat::of(dtype);
  const std::uint64_t sign = std::signbit(value) ? 1ULL << (bit_width(dtype) - 1) : 0;
  if (std::isnan(value)) return sign | format.nan;
  if (std::isinf(value)) return sign | format.overflow();
  const int exponent = std::max(value == 0 ? -format.bias : std::ilogb(value), 1 - format.bias);
  const double steps = std::nearbyint(std::ldexp(std::abs(value), format.fraction - exponent));
  // The leading one of `steps` carries into the exponent field.
  const auto size = (std::int64_t{exponent + format.bias - 1} << format.fraction) +
                    static_cast<std::int64_t>(steps);
  if (size == 0 && format.has_one_zero()) return 0;
  return sign | (size > format.largest ? format.overflow() : size);
}

double decode(DType dtype, std::uint64_t bits) {
  const FloatFormat format = FloatFormat::of(dtype);
  const int digits = bit_width(dtype) - 1;
  const auto size = static_cast<std::int64_t>(bits & ones(digits));
  const bool negative = ((bits >> digits) & 1U) != 0;
  const auto field = static_cast<int>(size >> format.fraction);
  const auto steps = (size & ones(format.fraction)) + (field > 0 ? 1ULL << format.fraction : 0);
  double value =
      std::ldexp(static_cast<double>(steps), std::max(field, 1) - format.bias - format.fraction);
  if (size > format.largest) value = size == format.infinity ? kInfinity : kNan;
  if (size == 0 && negative && format.has_one_zero()) value = kNan;
  return negative ? -value : value;
}

/// An f8e8m0 is a power of two, or NaN.
constexpr int kPowerBias = 127;
constexpr std::uint64_t kPowerNan = 0xFF;

std::uint64_t encode_power(double value) {
  if (std::isnan(value)) return kPowerNan;
  const double size = std::clamp(std::abs(value), 0x1p-127, 0x1p127);
  return std::ilogb(size * 4 / 3) + kPowerBias;
}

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
    case DType::f8e8m0: return {dtype, encode_power(value)};
    case DType::f32: return {dtype, std::bit_cast<std::uint32_t>(static_cast<float>(value))};
    case DType::f64: return {dtype, std::bit_cast<std::uint64_t>(value)};
    default: return {dtype, is_float(dtype) ? encode(dtype, value) : saturate(dtype, value)};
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
    case DType::f8e8m0:
      return bits == kPowerNan ? kNan : std::ldexp(1.0, static_cast<int>(bits) - kPowerBias);
    case DType::f32: return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case DType::f64: return std::bit_cast<double>(bits);
    case DType::u64: return static_cast<double>(bits);
    default: return is_float(dtype) ? decode(dtype, bits) : static_cast<double>(to_int());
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
