// Changes of element type, and packed codes.

#include <bit>

#include "onnx/narrow.h"

namespace treadle::onnx {
namespace {

Values cast_to(const Call& call, DType dtype) {
  if (call.type_of(0) == dtype) return {call.values()[0]};
  Encoding how{.saturate = call.flag("saturate", true)};
  const std::string_view mode = call.choice("round_mode", {"up", "down", "nearest"});
  if (mode == "down") how.rounding = Encoding::Rounding::down;
  if (mode == "nearest") how.rounding = Encoding::Rounding::nearest;
  // Unlike other integers, those of 2 and 4 bits are reached by rounding.
  const bool rounds = is_float(call.type_of(0)) && is_narrow(dtype) && is_integer(dtype);
  const Array x = rounds ? round(call.numbers(0)) : call.numbers(0);
  const Array held = encode(x, dtype, how);
  // What a float out of range becomes is undefined. ONNX's reference wrapped it, and now gives 0.
  if (rounds && call.opset() > 25) {
    return {Narrow{where(equal(cast(held, DType::i32), cast(x, DType::i32)), held, 0), dtype}};
  }
  return {holding(held, dtype)};
}

Values cast_bits(const Call& call) {
  const DType from = call.type_of(0);
  const DType to = call.any_dtype("to");
  require(bit_width(from) == bit_width(to), from, " and ", to, " differ in width");
  Array bits = is_narrow(from) ? to_low_bits(call.held(0), from) : call[0];
  if (from == DType::boolean) bits = cast(bits, DType::u8);
  if (is_narrow(to)) return {holding(from_low_bits(bitcast(bits, DType::u8), to), to)};
  return {to == DType::boolean ? not_equal(bitcast(bits, DType::u8), 0) : bitcast(bits, to)};
}

/// How Pack and Unpack code a group of digits as one number.
struct Grouping {
  explicit Grouping(const Call& call) {
    const auto* given = call.find<std::int64_t>("bits");
    require((given == nullptr) != (call.find("radix") == nullptr), "it takes bits or a radix");
    require(given == nullptr || (*given >= 1 && *given <= 8), "bits must be from 1 to 8");
    radix = given != nullptr ? 1LL << *given : call.integer("radix");
    size = given != nullptr ? 1 : call.integer("group_size");
    require(radix >= 2 && radix <= 256 && size >= 1, "its radix or group_size is out of range");
    std::vector<std::int64_t> powers;
    std::int64_t count = 1;
    while (std::ssize(powers) < size) {
      powers.push_back(count);
      require(!__builtin_mul_overflow(count, radix, &count), "a group must fit in 63 bits");
    }
    bits = std::bit_width(static_cast<std::uint64_t>(count - 1));
    dtype = bits <= 32 ? DType::u32 : DType::u64;
    weights = vector_of(call, dtype, powers);
  }

  std::int64_t radix;
  std::int64_t size;
  int bits;
  DType dtype;
  std::optional<Array> weights;  ///< Of the digits.
};

Array pack_digits(const Call& call) {
  const Grouping group(call);
  const DType word = call.dtype("output_type", DType::u8);
  require(call[0].dtype() == DType::u8 && (word == DType::u8 || word == DType::u32),
          "it packs uint8 into uint8 or uint32");
  const int axis = call.axis(call[0].rank(), -1);
  const Array x = cast(move_axis(call[0], axis, -1), group.dtype);
  const Dim groups = ceil_div(x.size(-1), group.size);
  const Array digits =
      split_axis(pad(x, -1, 0, groups * group.size - x.size(-1)), -1, {groups, group.size});
  return move_axis(pack_bits(sum(digits * *group.weights, {-1}), group.bits, word), -1, axis);
}

Array unpack_digits(const Call& call) {
  const Grouping group(call);
  const DType word = call[0].dtype();
  require(word == DType::u8 || word == DType::u32, "it unpacks uint8 or uint32, not ", word);
  const int axis = call.axis(call[0].rank(), -1);
  const Dim count = call.dim(1);
  const Dim groups = ceil_div(count, group.size);
  require(call.guards().equal(call[0].size(axis), ceil_div(groups * group.bits, bit_width(word))),
          call[0].type(), " does not hold ", count, " codes along axis ", axis);
  Array codes = slice(unpack_bits(move_axis(call[0], axis, -1), group.bits), -1, 0, groups);
  if (group.size > 1) {
    const Array digits = expand_dims(cast(codes, group.dtype), {-1}) / *group.weights % group.radix;
    codes = slice(merge_axes(digits, codes.rank() - 1, codes.rank() + 1), -1, 0, count);
  }
  return move_axis(cast(codes, DType::u8), -1, axis);
}

}  // namespace

Operators conversion_operators() {
  return {
      {"BitCast", cast_bits},
      {"Cast", [](const Call& call) { return cast_to(call, call.any_dtype("to")); }},
      {"CastLike", [](const Call& call) { return cast_to(call, call.type_of(1)); }},
      {"Pack", pack_digits},
      {"Unpack", unpack_digits},
  };
}

}  // namespace treadle::onnx
