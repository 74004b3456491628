#include "ops/block_formats.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

/// Takes the fields of a block from its front. Each lies along the last axis.
class BlockFields {
 public:
  explicit BlockFields(const Array& bytes) : bytes_(bytes) {}

  Array bytes(int count) { return slice(bytes_, -1, std::exchange(next_, next_ + count), count); }

  Array half() {
    const Array low = cast(bytes(1), DType::u16);
    const Array high = map(Fn::shift_left, {cast(bytes(1), DType::u16), 8});
    return widen(apply(prim::Bitcast{DType::f16}, {low | high}));
  }

  /// `count` integers of `bits` bits. Each `run` of bytes holds consecutive ones in its lowest
  /// bits, and the next in the bits above.
  Array integers(int count, int bits, int run) {
    const Array runs = split_axis(bytes(count * bits / 8), -1, {count * bits / 8 / run, 1, run});
    const Array places = slice(iota(runs.graph(), 8), 0, 0, 8 / bits, bits);
    const Array shifted = map(Fn::shift_right, {runs, expand_dims(cast(places, DType::u8), {1})});
    return merge_axes(shifted & ((1 << bits) - 1), runs.rank() - 3, runs.rank());
  }

 private:
  Array bytes_;
  int next_ = 0;
};

Array as_floats(const Array& x) { return cast(x, DType::f32); }
Array as_signed(const Array& bytes) { return apply(prim::Bitcast{DType::i8}, {bytes}); }
Array stacked_bits(const Array& low, const Array& high, int low_bits) {
  return low | map(Fn::shift_left, {high, low_bits});
}

/// `codes * scales - minima`, where each of the others serves an equal part of the codes.
Array scaled_parts(const Array& codes, const Array& scales,
                   const std::optional<Array>& minima = {}) {
  const Array parts = split_axis(codes, -1, {scales.size(-1), codes.size(-1) / scales.size(-1)});
  Array weights = parts * expand_dims(scales, {-1});
  if (minima) weights = weights - expand_dims(*minima, {-1});
  return merge_axes(weights, codes.rank() - 1, parts.rank());
}

Array decode_q8_0(BlockFields in) {
  const Array scale = in.half();
  return as_floats(as_signed(in.bytes(32))) * scale;
}

/// Q4_0, Q4_1, Q5_0 and Q5_1. Codes without a minimum are centred.
template <int kBits, bool kHasMinimum>
Array decode_short_block(BlockFields in) {
  const Array scale = in.half();
  const auto minimum = kHasMinimum ? std::optional(in.half()) : std::nullopt;
  const auto fifth = kBits == 5 ? std::optional(in.integers(32, 1, 1)) : std::nullopt;
  const Array low = in.integers(32, 4, 16);
  const Array codes = as_floats(fifth ? stacked_bits(low, *fifth, 4) : low);
  return minimum ? codes * scale + *minimum : (codes - (1 << (kBits - 1))) * scale;
}

Array decode_q2_k(BlockFields in) {
  const Array both = in.integers(32, 4, 16);
  const Array codes = as_floats(in.integers(256, 2, 32));
  const Array scales = in.half() * as_floats(slice(both, -1, 0, 16));
  return scaled_parts(codes, scales, in.half() * as_floats(slice(both, -1, 16, 16)));
}

Array decode_q3_k(BlockFields in) {
  const Array third = in.integers(256, 1, 32);
  const Array codes = as_floats(stacked_bits(in.integers(256, 2, 32), third, 2)) - 4;
  const Array low = in.integers(16, 4, 8);
  const Array scales = cast(stacked_bits(low, in.integers(16, 2, 4), 4), DType::i8) - 32;
  return scaled_parts(codes, in.half() * as_floats(scales));
}

/// Q4_K and Q5_K. Four scales of 6 bits have a byte each, whose top bits belong to the other four.
/// So have the minima, and the nibbles that are then missing come last.
template <int kBits>
Array decode_long_block(BlockFields in) {
  const std::array units{in.half(), in.half()};
  const std::array firsts{in.bytes(4), in.bytes(4)};
  const Array nibbles = in.integers(8, 4, 4);
  const auto six_bits = [&](int which) {
    const Array tops = map(Fn::shift_right, {firsts.at(which), 6});
    const Array rest = stacked_bits(slice(nibbles, -1, 4 * which, 4), tops, 4);
    return units.at(which) * as_floats(concatenate({firsts.at(which) & 63, rest}, -1));
  };
  const auto fifth = kBits == 5 ? std::optional(in.integers(256, 1, 32)) : std::nullopt;
  const Array low = in.integers(256, 4, 32);
  const Array scales = six_bits(0);
  return scaled_parts(as_floats(fifth ? stacked_bits(low, *fifth, 4) : low), scales, six_bits(1));
}

Array decode_q6_k(BlockFields in) {
  const Array low = in.integers(256, 4, 64);
  const Array codes = as_floats(stacked_bits(low, in.integers(256, 2, 32), 4)) - 32;
  const Array scales = as_floats(as_signed(in.bytes(16)));
  return scaled_parts(codes, in.half() * scales);
}

// Rounding takes blocks along the last axis. It gives the same codes as llama.cpp's.

Array inverse_or_zero(const Array& scale) { return where(equal(scale, 0), 0, 1 / scale); }
Array as_stored(const Array& scale) { return widen(cast(scale, DType::f16)); }

/// The mask tells range analysis how many bits the codes have.
Array truncated(const Array& x, int bits) {
  const int greatest = (1 << bits) - 1;
  return as_floats(cast(minimum(x, greatest), DType::u8) & greatest);
}

Array round_q8_0(const Array& x) {
  const Array scale = max(abs(x), {-1}, kKeepDims) / 127;
  const Array steps = x * inverse_or_zero(scale);
  // A cast truncates, so halves go away from zero.
  const Array whole = as_floats(cast(steps, DType::i8));
  return as_floats(cast(steps + (steps - whole), DType::i8)) * as_stored(scale);
}

/// The first weight of the greatest magnitude takes the lowest code.
template <int kBits>
Array round_centred(const Array& x) {
  constexpr int kMiddle = 1 << (kBits - 1);
  const Array greatest = max(abs(x), {-1}, kKeepDims);
  const Array places = 2 * cast(iota(x.graph(), x.size(-1)), DType::f32) + as_floats(x < 0);
  const Array first = min(where(abs(x) < greatest, 2 * kQuantizedBlock, places), {-1}, kKeepDims);
  const Array scale = where(first > 2 * floor(first / 2), greatest, -greatest) / kMiddle;
  const Array codes = truncated(x * inverse_or_zero(scale) + (kMiddle + 0.5), kBits);
  return (codes - kMiddle) * as_stored(scale);
}

template <int kBits>
Array round_from_minimum(const Array& x) {
  const Array least = min(x, {-1}, kKeepDims);
  const Array scale = (max(x, {-1}, kKeepDims) - least) / ((1 << kBits) - 1);
  const Array codes = truncated((x - least) * inverse_or_zero(scale) + 0.5, kBits);
  return codes * as_stored(scale) + as_stored(least);
}

struct BlockFormat {
  std::string_view name;
  Array (*decode)(BlockFields);
  Array (*round)(const Array&) = nullptr;
};

constexpr auto kBlockFormats = std::to_array<BlockFormat>({
    {"q8_0", decode_q8_0, round_q8_0},
    {"q4_0", decode_short_block<4, false>, round_centred<4>},
    {"q4_1", decode_short_block<4, true>, round_from_minimum<4>},
    {"q5_0", decode_short_block<5, false>, round_centred<5>},
    {"q5_1", decode_short_block<5, true>, round_from_minimum<5>},
    {"q2_k", decode_q2_k},
    {"q3_k", decode_q3_k},
    {"q4_k", decode_long_block<4>},
    {"q5_k", decode_long_block<5>},
    {"q6_k", decode_q6_k},
});

const BlockFormat& block_format(std::string_view name, bool to_round) {
  std::vector<std::string_view> names;
  for (const BlockFormat& format : kBlockFormats) {
    if (to_round && format.round == nullptr) continue;
    if (format.name == name) return format;
    names.push_back(format.name);
  }
  fail(ErrorKind::argument, "weights cannot be ", to_round ? "quantized to" : "decoded from", " \"",
       name, "\". The formats are ", join(names, ", "));
}

}  // namespace

Array decode_blocks(std::string_view format, const Array& bytes) {
  return composite(cat("decode_", format), {bytes}, {}, [&](const Array& bytes) {
    const Array blocks = block_format(format, /*to_round=*/false).decode(BlockFields(bytes));
    return merge_axes(blocks, blocks.rank() - 2, blocks.rank());
  });
}

void check_quantizable(std::string_view format) { block_format(format, /*to_round=*/true); }

Array quantize_blocks(std::string_view format, const Array& x) {
  return composite(cat("quantize_", format), {x}, {}, [&](const Array& x) {
    const Array blocks =
        split_axis(as_floats(x), -1, {x.size(-1) / kQuantizedBlock, kQuantizedBlock});
    return reshape(block_format(format, /*to_round=*/true).round(blocks), x.shape());
  });
}

}  // namespace treadle::ops
