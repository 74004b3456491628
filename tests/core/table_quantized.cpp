// The operation table's products of quantized factors.

#include "ops/block_formats.h"
#include "ops/quantized.h"
#include "table.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)
using enum DType;

Source bytes(Shape shape, DType dtype) {
  return dtype == u8 ? whole(std::move(shape), 0, 255, u8) : whole(std::move(shape), -128, 127, i8);
}
Source scales(Shape shape, DType dtype = f32) {
  return weight(cycle(std::move(shape), {0.011, 0.007, -0.013, 0.002, 0.009}, dtype));
}

Array centred(const Array& codes, const Array& zero, DType dtype = i32) {
  return cast(codes, dtype) - cast(zero, dtype);
}
Array plain_product(In in) { return matmul(cast(in[0], i32), cast(in[1], i32)); }
Array centred_product(In in) { return matmul(centred(in[0], in[1]), centred(in[2], in[3])); }

void add_integer_products(Table& row) {
  using Sizes = std::vector<std::array<Dim, 3>>;
  for (const auto& [left, right] : {std::pair{u8, i8}, {i8, u8}}) {
    for (const auto& [rows, depth, columns] :
         Sizes{{1, 256, 100}, {17, 31, 65}, {200, 264, 136}, {kM, 96, 72}, {kN, kM, kN + kM}}) {
      const std::string name = cat("quantized matmul ", Shape{rows, depth, columns}, left, right);
      const Source a = bytes({rows, depth}, left);
      const Source b = bytes({depth, columns}, right);
      row(name, centred_product, {a, bytes({rows, 1}, left), b, bytes({}, right)});
      if (!depth.is_constant()) continue;
      row(cat(name, " by a weight"), centred_product,
          {a, bytes({}, left), weight(b), weight(bytes({columns}, right))});
    }
  }
  row("quantized matmul at the extremes", plain_product,
      {cycle({9, 6000}, {255}, u8), weight(cycle({6000, 20}, {-128, 127}, i8))});
  row("quantized matmul, large", plain_product,
      {bytes({260, 512}, i8), weight(bytes({512, 384}, i8))});
  row("quantized matmul in a batch", plain_product,
      {bytes({3, 20, 36}, u8), bytes({3, 36, 5}, u8)});
  row("quantized matmul of one term", plain_product, {bytes({5, 1}, u8), bytes({1, 1}, i8)});

  const auto scaled = [](In in) {
    const DType dtype = in[2].dtype();
    return matmul(centred(in[0], in[1], dtype) * in[2], cast(in[3], dtype) * in[4]);
  };
  const auto add_scaled = [&](std::string_view name, const Shape& each, DType dtype) {
    row(cat("quantized matmul with scales ", name), scaled,
        {bytes({2, kM, 40}, u8), bytes({}, u8), scales({}, dtype), weight(bytes({40, 24}, i8)),
         scales(each, dtype)});
  };
  add_scaled("by column", {24}, f32);
  add_scaled("in f16", {24}, f16);
  add_scaled("along the depth", {40, 1}, f32);
}

void add_integer_convolutions(Table& row) {
  const auto add = [&](std::string_view name, const Source& image, const Source& zero,
                       const Source& filter, const Sliding& sliding, int groups) {
    const Shape each{filter.type.shape[0], 1, 1, 1};
    row(cat("quantized conv, ", name),
        [=](In in) {
          return conv(centred(in[0], in[1], f32) * 0.01, centred(in[2], in[3], f32) * in[4],
                      sliding, groups);
        },
        {image, zero, weight(filter), weight(bytes(each, filter.type.dtype)), scales(each)});
  };
  const Sliding padded{.before = {1, 1}, .after = {1, 1}};
  add("padded", bytes({kN, 32, 9, 11}, u8), bytes({}, u8), bytes({40, 32, 3, 3}, i8), padded, 1);
  add("padded with zeros", bytes({2, 16, 9, 11}, u8), weight(cycle({}, {0}, u8)),
      bytes({24, 16, 3, 3}, u8), padded, 1);
  add("of colours", bytes({1, 3, kM + 9, 20}, i8), weight(cycle({}, {-7}, i8)),
      bytes({16, 3, 5, 5}, i8), {.strides = {2, 2}, .before = {2, 0}, .after = {1, 2}}, 1);
  add("in groups", bytes({2, 16, 7, 7}, u8), bytes({}, u8), bytes({12, 8, 3, 3}, i8), padded, 2);
  add("in odd groups", bytes({2, 9, 7, 7}, i8), bytes({}, i8), bytes({6, 3, 3, 3}, i8), padded, 3);
}

/// Codes of `bits` bits, in blocks with a scale and a zero point each.
void add_coded_product(Table& row, int bits, int block, const Dim& rows, int depth, int columns,
                       DType dtype) {
  const Shape blocks{columns, ceil_div(depth, block)};
  row(cat("quantized weights ", Shape{rows, depth, columns}, ' ', bits, " bits in ", block, dtype),
      [=](In in) {
        const int mask = (1 << bits) - 1;
        const Array weights = dequantize_blocks(in[1] & mask, in[2], in[3] & mask);
        return matmul(in[0], swap_axes(slice(weights, 1, 0, depth), 0, 1));
      },
      {normal({rows, depth}, dtype), weight(bytes({blocks[0], blocks[1], block}, u8)),
       scales(blocks, dtype), weight(bytes(blocks, u8))});
}

void add_coded_products(Table& row) {
  for (const DType dtype : {f32, f16}) {
    for (const Dim& rows : {Dim(1), Dim(3), Dim(70), kN})
      add_coded_product(row, 4, 32, rows, 320, 37, dtype);
  }
  add_coded_product(row, 4, 128, 1, 4200, 64, bf16);
  add_coded_product(row, 4, 32, 200, 96, 40, f16);
  for (const Dim& rows : {Dim(1), Dim(20)}) {
    add_coded_product(row, 2, 16, rows, 75, 9, f32);
    add_coded_product(row, 5, 32, rows, 96, 1, f32);
    add_coded_product(row, 8, 64, rows, 128, 50, f32);
    // As GGUF's K formats have it: halves of bytes, scales of scales, and a term to subtract.
    row(cat("quantized weights in blocks of blocks ", rows),
        [](In in) {
          const Array codes = concatenate({in[1] & 15, map(Fn::shift_right, {in[1], 4})}, -1);
          const Array steps = cast(in[2] & 63, f32) * widen(in[3]);
          const Array weights = cast(codes, f32) * steps - in[4];
          return matmul(in[0], swap_axes(merge_axes(weights, 1, 4), 0, 1));
        },
        {normal({rows, 512}), weight(bytes({20, 2, 8, 16}, u8)), weight(bytes({20, 2, 8, 1}, u8)),
         scales({20, 2, 1, 1}, f16), weight(normal({20, 2, 8, 1}))});
  }
  for (const auto& [bits, block, rows] : {std::tuple{4, 32, Dim(1)},
                                          {4, 128, kM},
                                          {6, 16, Dim(3)},
                                          {8, 32, Dim(2)},
                                          {2, 32, Dim(70)}}) {
    const Shape blocks{37, 256 / block};
    row(cat("quantized weights of ", bits, " bits by rounded blocks of ", block),
        [=](In in) {
          const Array weights = dequantize_blocks(in[1] & ((1 << bits) - 1), in[2], in[3]);
          return matmul(round_blocks(in[0], block), swap_axes(weights, 0, 1)) + in[4];
        },
        {cycle({rows, 256}, {-127, -127, 127, 90, -127, 3, -127}),
         weight(bytes({37, blocks[1], block}, u8)), scales(blocks), weight(whole(blocks, 0, 3, u8)),
         normal({37})});
  }
  row("quantized weights by blocks at the extremes",
      [](In in) {
        const Array weights = dequantize_blocks(in[2] & 15, in[3], in[4]);
        return matmul(merge_axes(cast(in[0], f32) * in[1], 1, 3), swap_axes(weights, 0, 1));
      },
      {cycle({2, 4, 64}, {-128}, i8), normal({2, 4, 1}), weight(cycle({16, 4, 64}, {15}, u8)),
       scales({16, 4}), weight(whole({16, 4}, 0, 3, u8))});
  row("quantized weights in a scan",
      [](In in) {
        return scan(in, 2, 1, 3,
                    [](In step) { return softmax(matmul(step[2], cast(step[0], f32) * step[1])); });
      },
      {weight(bytes({64, 64}, i8)), scales({64}), normal({2, 64}, f32, 0.1)});
}

/// A matrix of [37, 512] in one of llama.cpp's formats, whose f16 scales end at `halves`.
Source encoded(int length, int size, const std::vector<int>& halves) {
  Source source = weight(bytes({37, 512 / length, size}, u8));
  source.draw = [=, any = source.draw](Random& random, std::int64_t position) {
    const Scalar byte = any(random, position);
    const bool is_exponent = std::ranges::count(halves, position % size + 1) > 0;
    return is_exponent ? Scalar{u8, (byte.bits & 0x87U) | 0x18U} : byte;
  };
  return source;
}

/// As a language model reads embeddings that also give its logits.
void add_tied(Table& row, const std::string& name, const Source& data, const Dim& rows, bool rounds,
              const std::function<Array(const Array&)>& decode) {
  row(cat("quantized weights, tied, ", name, ' ', rows, rounds ? " rounded" : ""),
      [=](In in) -> Outputs {
        const Array matrix = swap_axes(decode(in[1]), 0, 1);
        return {matmul(rounds ? round_blocks(in[0], 32) : in[0], matrix), take(matrix, in[2], 1)};
      },
      {cycle({rows, 512}, {-127, -127, 127, 90, -127, 3, -127}), data, whole({rows}, 0, 36)});
}

void add_block_formats(Table& row) {
  const auto add = [&](const char* format, const Source& data, const Dim& rows, bool rounds) {
    add_tied(row, format, data, rows, rounds,
             [=](const Array& x) { return decode_blocks(format, x); });
  };
  add("q8_0", encoded(32, 34, {2}), 1, true);
  add("q8_0", encoded(32, 34, {2}), kM, true);
  add("q4_0", encoded(32, 18, {2}), 2, true);
  add("q4_1", encoded(32, 20, {2, 4}), 1, false);
  add("q5_0", encoded(32, 22, {2}), 9, true);
  add("q5_1", encoded(32, 24, {2, 4}), 1, true);
  add("q2_k", encoded(256, 84, {82, 84}), 1, true);
  add("q3_k", encoded(256, 110, {110}), 3, true);
  add("q4_k", encoded(256, 144, {2, 4}), 1, true);
  add("q4_k", encoded(256, 144, {2, 4}), kM, true);
  add("q5_k", encoded(256, 176, {2, 4}), 9, false);
  add("q6_k", encoded(256, 210, {210}), 1, true);
  const Source floats = weight(normal({37, 512}, bf16));
  for (const char* format : {"q8_0", "q4_0", "q5_1"}) {
    add_tied(row, cat("made ", format), floats, 1, true,
             [=](const Array& x) { return quantize_blocks(format, x); });
  }
  for (const Dim& rows : {Dim(1), kM})
    add_tied(row, "bf16", floats, rows, false, [](const Array& x) { return widen(x); });
}

}  // namespace

void add_quantized(Table& row) {
  add_integer_products(row);
  add_integer_convolutions(row);
  add_coded_products(row);
  add_block_formats(row);
}

}  // namespace treadle::test
