// Scans that become one kernel, or run parallel in time.

#include "table.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

/// Enough steps for the parallel form on any device. The second is symbolic.
const Dim kLong = 3001;
const Dim kLongSymbol = kM * 23 + 2000;

Array at(const Array& x, int position) { return pick(x, -1, position); }

/// Takes the coefficients, the two states and a sample.
Outputs biquad(In s) {
  const Array y = at(s[0], 0) * s[3] + s[1];
  return {at(s[0], 1) * s[3] - at(s[0], 3) * y + s[2], at(s[0], 2) * s[3] - at(s[0], 4) * y, y};
}

void add_filters(Table& row) {
  const Source coefficients = cycle({5}, {0.2, 0.4, 0.2, -1.6, 0.8});
  for (const bool reverse : {false, true}) {
    const char* way = reverse ? " backwards" : "";
    for (const Dim& length : {Dim(37), kLong, kLongSymbol}) {
      row(cat("biquad of ", length, way),
          [=](In in) { return scan(in, 1, 2, length, biquad, reverse); },
          {coefficients, normal({}), normal({}), normal({length})});
    }
    for (const int channels : {2, 3, 20, 150}) {
      const Dim length = channels < 8 ? kLong : 75;
      row(cat("biquad of ", channels, " channels", way),
          [=](In in) { return scan(in, 1, 2, length, biquad, reverse); },
          {coefficients, normal({channels}), normal({channels}), normal({length, channels})});
      row(cat("biquad of ", channels, " rows", way),
          [=](In in) -> Outputs {
            const Arrays out = scan({in[0], in[1], in[2], transpose(in[3], {1, 0})}, 1, 2, length,
                                    biquad, reverse);
            return {out[0], transpose(out[2], {1, 0}) * 2};
          },
          {coefficients, normal({channels}), normal({channels}), normal({channels, length})});
    }
  }
  row("biquad in f64", [=](In in) { return scan(in, 1, 2, kLong * 3, biquad); },
      {cycle({5}, {0.2, 0.4, 0.2, -1.6, 0.8}, DType::f64), normal({}, DType::f64),
       normal({}, DType::f64), normal({kLong * 3}, DType::f64)});
}

void add_affine(Table& row) {
  const auto decay = [](In s) -> Outputs { return {sigmoid(s[1]) * s[0] + s[2], s[0]}; };
  for (const Shape& lanes : {Shape{}, Shape{kN}, Shape{5, 24}}) {
    const Dim length = lanes.empty() ? kLong : kM + 30;
    Shape shape = lanes;
    shape.insert(shape.begin(), length);
    row(cat("selective scan over ", lanes), [=](In in) { return scan(in, 0, 1, length, decay); },
        {normal(lanes), normal(shape), normal(shape)});
  }
  row("returns with resets",
      [](In in) {
        const auto step = [](In s) -> Outputs {
          const Array next = s[1] + where(s[2] < 1, 0, s[0] * 0.99);
          return {next, next};
        };
        return scan(in, 0, 1, kLong, step, true);
      },
      {normal({}), normal({kLong}), whole({kLong}, 0, 400, DType::i32)});
  row("congruential generator",
      [](In in) {
        const auto step = [](In s) -> Outputs { return {s[0] * 1664525 + s[1], s[0]}; };
        return scan(in, 0, 1, kLong, step);
      },
      {whole({}, 0, 99, DType::u32), whole({kLong}, 0, 99, DType::u32)});
  row("dense state with varying matrix",
      [](In in) {
        const auto step = [](In s) -> Outputs {
          const Array next = matmul(s[1], s[0]) + s[2];
          return {next, sum(next, {0})};
        };
        return scan(in, 0, 1, kLong, step);
      },
      {normal({3}), normal({kLong, 3, 3}, DType::f32, 0.3), normal({kLong, 3})});
  row("running mean and variance",
      [](In in) {
        const auto step = [](In s) -> Outputs {
          const Array mean = s[1] + (s[4] - s[1]) / cast(s[0] + 1, DType::f32);
          const Array variance = s[2] * 0.9 + square(s[4] - mean) * 0.1;
          return {s[0] + 1, mean, variance, maximum(s[3], variance), variance};
        };
        return scan(in, 0, 4, kLong * 2, step);
      },
      {whole({}, 0, 3, DType::i32), normal({}), normal({}), normal({}), normal({kLong * 2})});
  for (const double start : {0.0, 1.0}) {
    row(cat("unstable system at rest at ", start),
        [](In in) {
          const auto step = [](In s) -> Outputs { return {s[0] * s[1] - s[2], s[0]}; };
          return scan(in, 1, 1, kLong, step);
        },
        {cycle({}, {3}), cycle({}, {start}), cycle({kLong}, {2 * start})});
  }
  row("NaN before a reset",
      [](In in) {
        const auto step = [](In s) -> Outputs {
          return {where(s[2] < 1, 0, s[0] * 0.5) + log(abs(s[1]) + s[1] + 7) * 0 + sqrt(s[1] + 3),
                  s[0]};
        };
        return scan(in, 0, 1, kLong, step);
      },
      {normal({2}), normal({kLong, 2}), whole({kLong, 2}, 0, 300, DType::i32)});
}

void add_lanes(Table& row) {
  row("Lorenz systems",
      [](In in) {
        const auto step = [](In s) -> Outputs {
          const Array x = at(s[0], 0);
          const Array y = at(s[0], 1);
          const Array z = at(s[0], 2);
          const Array next =
              s[0] + stack({(y - x) * 10, x * (28 - z) - y, x * y - z * 2.5}, 1) * 0.002;
          return {next, next};
        };
        return scan(in, 0, 1, 40, step);
      },
      {normal({kM, 3})});
  row("state-space layer",
      [](In in) -> Outputs {
        const Array decay = exp(-abs(expand_dims(in[1], {2}) * in[2]));
        const Array input = expand_dims(in[1], {2}) * expand_dims(in[3], {1});
        const auto step = [](In s) -> Outputs { return {s[1] * s[0] + s[2], s[0]}; };
        const Arrays out = scan({in[0], decay, input}, 0, 1, 29, step);
        return {out[0], einsum("tdn,tn->td", {out[1], in[3]})};
      },
      {normal({kM, 16}), normal({29, kM}), normal({kM, 16}), normal({29, 16})});
  row("automaton with a table",
      [](In in) {
        const auto step = [](In s) -> Outputs { return {take(s[0], s[1] * 3 + s[2], 0), s[1]}; };
        return scan(in, 1, 1, 50, step);
      },
      {whole({60}, 0, 19, DType::i32), whole({kM}, 0, 19, DType::i32),
       whole({50, kM}, 0, 2, DType::i32)});
  row("ring buffer",
      [](In in) {
        const auto step = [](In s) -> Outputs {
          const Array slot = reshape(s[0] % 5, {1});
          const Array old = take(s[1], slot, 0);
          return {s[0] + 1, put_along_axis(s[1], slot, tanh(old + s[2]), 0), old};
        };
        return scan(in, 0, 2, 23, step);
      },
      {whole({}, 0, 9, DType::i32), normal({5}), normal({23})});
  row("loop with totals and projections",
      [](In in) {
        const auto step = [](In s) -> Outputs {
          const Array next = tanh(s[1] + matmul(s[4], s[0]));
          return {next, s[2] + sum(square(next), {0, 1}),
                  s[3] - matmul(transpose(s[4], {1, 0}), next),
                  matmul(next, transpose(s[0], {1, 0}))};
        };
        return scan(in, 1, 3, kM + 1, step);
      },
      {normal({20, 33}, DType::f32, 0.2), normal({18, 33}), normal({}), normal({20, 33}),
       normal({kM + 1, 18, 20})});
  row("cell on joined inputs",
      [](In in) {
        const auto step = [](In s) -> Outputs {
          const Array next = tanh(matmul(concatenate({s[2], s[1]}, 1), s[0]));
          return {next, next};
        };
        return scan(in, 1, 1, 9, step);
      },
      {normal({50, 30}, DType::f32, 0.1), normal({2, 30}), normal({9, 2, 20})});
}

}  // namespace

void add_loops(Table& row) {
  add_filters(row);
  add_affine(row);
  add_lanes(row);
}

}  // namespace treadle::test
