// DequantizePacked: the block formats of GGUF files.

#include <algorithm>
#include <array>

#include "onnx/narrow.h"

namespace treadle::onnx {
namespace {

/// The fields of blocks, which are the rows of a u8 matrix. Each field is a matrix too.
class Blocks {
 public:
  explicit Blocks(const Array& rows) : rows_(rows) {}

  Array bytes(int start, int count) const { return slice(rows_, 1, start, count); }
  Array signed_bytes(int start, int count) const {
    return cast(bitcast(bytes(start, count), DType::i8), DType::i32);
  }
  Array real(int start, DType dtype = DType::f16) const {
    const DType word = find_dtype('u', bit_width(dtype)).value();
    return widen(bitcast(pack_bits(bytes(start, byte_width(dtype)), 8, word), dtype));
  }
  /// Codes of `bits` bits, as i32. Of each `run` bytes, the lowest codes come first.
  Array codes(int start, int count, int bits, int run) const {
    const Array each = unpack_bits(bytes(start, count), bits);
    const Array runs = split_axis(each, 1, {count / run, run, 8 / bits});
    return cast(merge_axes(swap_axes(runs, 2, 3), 1, 4), DType::i32);
  }

 private:
  Array rows_;
};

Array real(const Array& x) { return cast(x, DType::f32); }

/// A field that has a number for each of some equal parts of a block, for each of its elements.
Array spread(const Array& field, const Array& like) {
  return repeat(field, 1, like.size(1) / field.size(1));
}
Array times(const Array& scales, const Array& codes) { return spread(scales, codes) * real(codes); }

Array five_bits(const Blocks& b, int start) {
  return b.codes(start + 4, 16, 4, 16) + b.codes(start, 4, 1, 1) * 16;
}

/// Q4_K and Q5_K have eight scales and eight offsets of 6 bits, in 12 bytes.
Array with_offsets(const Blocks& b, const Array& codes) {
  const auto field = [&](int which) {
    const Array first = cast(b.bytes(4 + 4 * which, 4), DType::i32);
    const Array low = slice(b.codes(12, 4, 4, 4), 1, 4 * which, 4);
    return b.real(2 * which) * real(concatenate({first & 63, low + first / 64 * 16}, 1));
  };
  return times(field(0), codes) - spread(field(1), codes);
}

Array nonlinear(const Array& codes) {
  constexpr std::array kLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                               1,    13,   25,  38,  53,  69,  89,  113};
  std::vector<Scalar> levels;
  for (const int level : kLevels) levels.push_back(Scalar::of(DType::f32, level));
  return take(constant(codes.graph(), Literal::of(DType::f32, {16}, levels)), codes, 0);
}

/// Each byte holds `digits` ternary digits, as a fraction of 256.
Array ternary(const Blocks& b, int start, int count, int digits) {
  Array fraction = cast(b.bytes(start, count), DType::i32);
  Arrays planes;
  for (int i = 0; i < digits; ++i) {
    planes.push_back(fraction * 3 / 256 - 1);
    fraction = (fraction * 3) & 255;
  }
  return concatenate(planes, 1);
}

Array float4(const Array& codes) { return decode(cast(codes, DType::u8), DType::f4e2m1); }

struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
  Array (*decode)(const Blocks& b);
};

using B = const Blocks&;
constexpr auto kFormats = std::to_array<BlockFormat>({
    {"q1_0", 128, 18, [](B b) { return times(b.real(0), b.codes(2, 16, 1, 1) * 2 - 1); }},
    {"q2_0", 64, 18, [](B b) { return times(b.real(0), b.codes(2, 16, 2, 1) - 1); }},
    {"q4_0", 32, 18, [](B b) { return times(b.real(0), b.codes(2, 16, 4, 16) - 8); }},
    {"q4_1", 32, 20, [](B b) { return times(b.real(0), b.codes(4, 16, 4, 16)) + b.real(2); }},
    {"q5_0", 32, 22, [](B b) { return times(b.real(0), five_bits(b, 2) - 16); }},
    {"q5_1", 32, 24, [](B b) { return times(b.real(0), five_bits(b, 4)) + b.real(2); }},
    {"q8_0", 32, 34, [](B b) { return times(b.real(0), b.signed_bytes(2, 32)); }},
    {"q8_1", 32, 36, [](B b) { return times(b.real(0), b.signed_bytes(4, 32)); }},
    {"q2_k", 256, 84,
     [](B b) {
       const Array fields = cast(b.bytes(0, 16), DType::i32);
       const Array codes = b.codes(16, 64, 2, 32);
       return times(b.real(80) * real(fields & 15), codes) -
              spread(b.real(82) * real(fields / 16), codes);
     }},
    {"q3_k", 256, 110,
     [](B b) {
       const Array scales = b.codes(96, 8, 4, 8) + b.codes(104, 4, 2, 4) * 16 - 32;
       return times(b.real(108) * real(scales),
                    b.codes(32, 64, 2, 32) + b.codes(0, 32, 1, 32) * 4 - 4);
     }},
    {"q4_k", 256, 144, [](B b) { return with_offsets(b, b.codes(16, 128, 4, 32)); }},
    {"q5_k", 256, 176,
     [](B b) { return with_offsets(b, b.codes(48, 128, 4, 32) + b.codes(16, 32, 1, 32) * 16); }},
    {"q6_k", 256, 210,
     [](B b) {
       return times(b.real(208) * real(b.signed_bytes(192, 16)),
                    b.codes(0, 128, 4, 64) + b.codes(128, 64, 2, 32) * 16 - 32);
     }},
    {"q8_k", 256, 292, [](B b) { return times(b.real(0, DType::f32), b.signed_bytes(4, 256)); }},
    {"iq4_nl", 32, 18, [](B b) { return times(b.real(0), nonlinear(b.codes(2, 16, 4, 16))); }},
    {"iq4_xs", 256, 136,
     [](B b) {
       const Array scales = b.codes(4, 4, 4, 1) + b.codes(2, 2, 2, 1) * 16 - 32;
       return times(b.real(0) * real(scales), nonlinear(b.codes(8, 128, 4, 16)));
     }},
    {"tq1_0", 256, 54,
     [](B b) {
       const Arrays parts{ternary(b, 0, 32, 5), ternary(b, 32, 16, 5), ternary(b, 48, 4, 4)};
       return times(b.real(52), concatenate(parts, 1));
     }},
    {"tq2_0", 256, 66, [](B b) { return times(b.real(64), b.codes(0, 64, 2, 32) - 1); }},
    {"mxfp4", 32, 17,
     [](B b) {
       // Here the last exponent is no NaN, but a number beyond f32's.
       const Array exponent = b.bytes(0, 1);
       const Array codes = float4(b.codes(1, 16, 4, 16));
       return times(decode(minimum(exponent, 254), DType::f8e8m0),
                    where(equal(exponent, 255), codes * 2, codes));
     }},
    {"nvfp4", 64, 36,
     [](B b) {
       // The scales have no sign and no NaN.
       const Array code = b.bytes(0, 4);
       const Array scales = where(equal(code, 255), 480, decode(code & 127, DType::f8e4m3fn));
       return times(where(equal(code, 127), 0, scales), float4(b.codes(4, 32, 4, 8)));
     }},
});

Array dequantize_packed(const Call& call) {
  const auto name = call.get<std::string>("format");
  const auto* format = std::ranges::find_if(
      kFormats, [&](const BlockFormat& known) { return name == cat("gguf:", known.name); });
  if (format == kFormats.end()) {
    fail(ErrorKind::unsupported, "the format \"", name, "\" is not supported");
  }
  const Shape shape = call.dims(-1, "shape");
  require(!shape.empty() && shape.back() % format->elements == 0,
          "its last size must be a multiple of ", format->elements);
  const Dim count = product(shape) / format->elements;
  require(
      call[0].dtype() == DType::u8 && call.guards().equal(call[0].count(), count * format->bytes),
      "the shape ", shape, " takes ", count * format->bytes, " bytes, not ", call[0].type());
  const Array values = format->decode(Blocks(reshape(call[0], {count, format->bytes})));
  return cast(reshape(values, shape), call.dtype("output_dtype", DType::f32));
}

}  // namespace

Operators block_operators() { return {{"DequantizePacked", dequantize_packed}}; }

}  // namespace treadle::onnx
