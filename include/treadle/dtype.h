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
  f64
};

struct DTypeInfo {
  std::string_view name;  ///< As NumPy and ml_dtypes spell it.
  int bits;
  char kind;  ///< 'b'oolean, signed 'i'nteger, 'u'nsigned integer or 'f'loat.
};

/// Indexed by `DType`.
inline constexpr std::array<DTypeInfo, 13> kDTypes{{
    {"bool", 8, 'b'},
    {"int8", 8, 'i'},
    {"int16", 16, 'i'},
    {"int32", 32, 'i'},
    {"int64", 64, 'i'},
    {"uint8", 8, 'u'},
    {"uint16", 16, 'u'},
    {"uint32", 32, 'u'},
    {"uint64", 64, 'u'},
    {"float16", 16, 'f'},
    {"bfloat16", 16, 'f'},
    {"float32", 32, 'f'},
    {"float64", 64, 'f'},
}};

constexpr const DTypeInfo& info(DType type) { return kDTypes.at(static_cast<std::size_t>(type)); }
constexpr std::string_view to_string(DType type) { return info(type).name; }
constexpr int bit_width(DType type) { return info(type).bits; }
constexpr int byte_width(DType type) { return info(type).bits / 8; }
constexpr bool is_float(DType type) { return info(type).kind == 'f'; }
constexpr bool is_signed(DType type) { return info(type).kind == 'i'; }
constexpr bool is_unsigned(DType type) { return info(type).kind == 'u'; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

/// The type of this `DTypeInfo::kind` and width. The float of 16 bits is f16.
constexpr std::optional<DType> find_dtype(char kind, std::size_t bits) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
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
