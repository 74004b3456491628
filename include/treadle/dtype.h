#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace treadle {

/// Element types. A `boolean` is stored as one byte, 0 or 1.
enum class DType : std::uint8_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  // The narrow types. Only a model's inputs, outputs and weights have them, one element to a byte.
  i2,
  u2,
  i4,
  u4,
  f4e2m1,
  f6e2m3,
  f6e3m2,
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  f8e8m0,
};

struct DTypeInfo {
  std::string_view name;  ///< As NumPy and ml_dtypes spell it.
  int bits;
  char kind;  ///< 'b'oolean, signed 'i'nteger, 'u'nsigned integer or 'f'loat.
};

/// Indexed by `DType`.
inline constexpr std::array<DTypeInfo, 25> kDTypes{{
    {"bool", 8, 'b'},           {"int8", 8, 'i'},
    {"int16", 16, 'i'},         {"int32", 32, 'i'},
    {"int64", 64, 'i'},         {"uint8", 8, 'u'},
    {"uint16", 16, 'u'},        {"uint32", 32, 'u'},
    {"uint64", 64, 'u'},        {"float16", 16, 'f'},
    {"bfloat16", 16, 'f'},      {"float32", 32, 'f'},
    {"float64", 64, 'f'},       {"int2", 2, 'i'},
    {"uint2", 2, 'u'},          {"int4", 4, 'i'},
    {"uint4", 4, 'u'},          {"float4_e2m1fn", 4, 'f'},
    {"float6_e2m3fn", 6, 'f'},  {"float6_e3m2fn", 6, 'f'},
    {"float8_e4m3fn", 8, 'f'},  {"float8_e4m3fnuz", 8, 'f'},
    {"float8_e5m2", 8, 'f'},    {"float8_e5m2fnuz", 8, 'f'},
    {"float8_e8m0fnu", 8, 'f'},
}};

/// How many types come before the narrow ones.
inline constexpr std::size_t kPlainDTypes = static_cast<std::size_t>(DType::i2);

constexpr const DTypeInfo& info(DType type) { return kDTypes.at(static_cast<std::size_t>(type)); }
constexpr std::string_view to_string(DType type) { return info(type).name; }
constexpr int bit_width(DType type) { return info(type).bits; }
constexpr int byte_width(DType type) { return (info(type).bits + 7) / 8; }
constexpr bool is_narrow(DType type) { return type >= DType::i2; }
constexpr bool is_float(DType type) { return info(type).kind == 'f'; }
constexpr bool is_signed(DType type) { return info(type).kind == 'i'; }
constexpr bool is_unsigned(DType type) { return info(type).kind == 'u'; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

/// The plain type of this `DTypeInfo::kind` and width. The float of 16 bits is f16.
constexpr std::optional<DType> find_dtype(char kind, std::size_t bits) {
  for (std::size_t i = 0; i < kPlainDTypes; ++i) {
    const DTypeInfo& type = kDTypes.at(i);
    if (type.kind == kind && static_cast<std::size_t>(type.bits) == bits) return DType(i);
  }
  return std::nullopt;
}

/// The type in which arithmetic on `type` is done: floats narrower than f32 are only storage.
constexpr DType compute_type(DType type) {
  return is_float(type) && bit_width(type) < 32 ? DType::f32 : type;
}

}  // namespace treadle
