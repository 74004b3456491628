// The operation table's products of few rows, whose kernels on a GPU also do the work around them.

#include "ops/quantized.h"
#include "table.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)
using enum DType;

Source projection(int depth, int columns, DType dtype = f32) {
  return weight(normal({depth, columns}, dtype, 1 / std::sqrt(depth)));
}

/// Turns element `i` of each head with the one half a head further on.
Array turned(const Array& x, const Array& angles) {
  const Dim half = x.size(-1) / 2;
  const Array first = slice(x, -1, 0, half);
  const Array second = slice(x, -1, half, half);
  return concatenate({first * map(Fn::cos, {angles}) - second * map(Fn::sin, {angles}),
                      second * map(Fn::cos, {angles}) + first * map(Fn::sin, {angles})},
                     -1);
}

/// Writes `x` at the `positions` of each sequence in a cache of [sequences, capacity, ...].
Array cached(const Array& cache, const Array& positions, const Array& x) {
  const Array places = broadcast_to(reshape(positions, {x.size(0), 1, 1, 1}), x.shape());
  return ops::apply(prim::Scatter{{0, prim::kIndexed, 2, 3}, {}, true}, {cache, x, places});
}

void add_decoder_parts(Table& row, const Dim& rows, DType precision) {
  const std::string suffix = cat(" of ", rows, " thin rows at ", precision);
  const Source x = normal({rows, 1, 200});
  const Source gain = weight(normal({200}));
  const Source cache = normal({rows, 5, 2, 12});
  row("queries, keys and values" + suffix,
      [](In in) {
        const Array normed = rms_norm(in[0], in[1], 1e-5);
        const auto heads = [&](const Array& y) { return split_axis(y, 2, {y.size(2) / 12, 12}); };
        const Array queries = heads(matmul(normed, in[2]) + in[9]);
        const Array keys = heads(matmul(normed, in[3]));
        const Array values = heads(matmul(normed, in[4]));
        const Array& angles = in[5];
        return Outputs{turned(queries, angles), cached(in[6], in[8], turned(keys, angles)),
                       cached(in[7], in[8], values)};
      },
      {x, gain, projection(200, 72), projection(200, 24), projection(200, 24),
       normal({rows, 1, 1, 6}), cache, cache, whole({rows}, -5, 4), weight(normal({72}))})
      .options = {.precision = precision, .donated = {2, 3}};
  row("gated unit" + suffix,
      [](In in) {
        const Array normed = layer_norm(in[0], in[1], in[1], 1e-5);
        return in[0] + matmul(silu(matmul(normed, in[2])) * matmul(normed, in[3]), in[4]);
      },
      {x, gain, projection(200, 531), projection(200, 531), projection(531, 200)})
      .options.precision = precision;
}

void add_thin_readers(Table& row) {
  const std::vector operands{normal({2, 64}), projection(64, 48), whole({2, 48}, 0, 1)};
  const auto add = [&](std::string_view name, const Body& reader) {
    row(
        cat("thin product read ", name),
        [=](In in) { return reader({matmul(in[0], in[1]), in[2], in[0]}); }, operands);
  };
  add("in pairs", [](In in) { return slice(in[0], 1, 0, 24, 2) * slice(in[0], 1, 1, 24, 2); });
  add("in quarters", [](In in) {
    const auto gate = [&](int i) { return slice(in[0], 1, i * 12, 12); };
    return tanh(gate(0)) * gate(1) + gate(2) * gate(3);
  });
  add("backwards", [](In in) { return flip(in[0], 1) + flip(in[0], 0); });
  add("in part", [](In in) { return exp(slice(in[0], 1, 5, 20)); });
  add("with padding", [](In in) { return slice(pad(in[0], 1, 3, 0), 1, 0, 48); });
  add("by index", [](In in) { return take_along_axis(in[0], in[1], 0); });
  add("as the data of an update", [](In in) {
    const Array places = slice(in[1], 0, 0, 1);
    return put_along_axis(in[0], places, slice(in[0], 0, 1, 1) * 2, 0);
  });
  row("thin product spread over an image",
      [](In in) { return in[0] * sigmoid(matmul(in[1], in[2])) + in[3]; },
      {normal({1, 37, 29, 70}), normal({1, 12}), projection(12, 70), normal({37, 29, 1})});
  row("thin product over its donated factor",
      [](In in) { return in[0] + flip(matmul(rms_norm(in[0], in[2], 1e-5), in[1]), 1); },
      {normal({1, 600}), projection(600, 600), weight(normal({600}))})
      .options.donated = {0};
  row("thin products of two depths",
      [](In in) { return matmul(in[0], in[1]) * matmul(softmax(in[2]), in[3]); },
      {normal({2, 17001}), projection(17001, 5), normal({2, 40}), projection(40, 5)})
      .slack = 4;
  row("thin products in a scan",
      [](In in) {
        return scan(in, 2, 1, 5, [](In step) {
          const Array gates = matmul(softmax(step[2]), step[0]) + step[3];
          const Array next = tanh(slice(gates, 1, 0, 40)) * slice(gates, 1, 40, 40);
          return Outputs{next, matmul(step[2], step[1])};
        });
      },
      {projection(40, 80), projection(40, 7), normal({2, 40}), normal({5, 2, 80})});
}

/// The rows keep clear of ties, where a device may round either way.
void add_rounded_gates(Table& row, int rows) {
  const auto codes = [](int block) { return weight(whole({21, 1024 / block, block}, 0, 255, u8)); };
  const auto scales = [](int block) { return weight(normal({21, 1024 / block}, f32, 0.01)); };
  row(cat("gated unit of two formats and ", rows, " thin rows"),
      [](In in) {
        const Array bytes = round_blocks(rms_norm(in[0], in[1], 1e-5), 32);
        const auto project = [&](const Array& fields, const Array& scale) {
          const Array zero = full(scale.graph(), {u8, scale.shape()}, 8);
          return matmul(bytes, swap_axes(dequantize_blocks(fields, scale, zero), 0, 1));
        };
        return tanh(project(in[2] & 15, in[3]) * 0.01) * project(in[4] & 63, in[5]);
      },
      {cycle({rows, 1024}, {-127, -127, 127, 90, -127, 3, -127}), weight(cycle({1024}, {2, -2})),
       codes(32), scales(32), codes(16), scales(16)});
}

}  // namespace

void add_thin(Table& row) {
  add_decoder_parts(row, 1, f32);
  add_decoder_parts(row, 2, bf16);
  add_thin_readers(row);
  for (const int rows : {1, 6}) add_rounded_gates(row, rows);
}

}  // namespace treadle::test
