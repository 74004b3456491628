// Rows for sorts, Fourier transforms, linear algebra and long sweeps.

#include "ops/fourier.h"
#include "table.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)
using enum DType;

Outputs top(const Array& x, const Dim& count, int axis, bool largest) {
  const Top found = top_k(x, count, axis, largest);
  return {found.values, found.positions, ops::apply(prim::Sort{axis, count, largest}, {x})};
}

void add_sorts(Table& row) {
  for (const DType type : {boolean, i8, i32, i64, u16, u64, f16, bf16, f32, f64}) {
    row(cat("sort awkward ", type),
        [](In in) { return Outputs{sort(in[0]), argsort(in[0], -1, true), sort(in[1], 0, true)}; },
        {awkward({3, 37}, type), awkward({5}, type)})
        .slack = 0;
  }
  for (const Shape& shape : std::vector<Shape>{
           {1}, {9, 2}, {301, 3}, {0, 4}, {33, 16}, {5, 200}, {2, 3, 1024}, {70001}, {kN, kM}}) {
    row(cat("sort rows of ", shape), [](In in) { return Outputs{sort(in[0]), argsort(in[0])}; },
        {whole(shape, -500, 500, f32)})
        .slack = 0;
  }
  row("sort columns, fused", [](In in) { return sort(in[0] * 2, 1) + in[0]; },
      {normal({2, 45, 19})});
  row("sort NaNs of both signs",
      [](In in) { return Outputs{sort(-in[0]), argsort(in[0] * in[1]), sort(-in[0], 0, true)}; },
      {awkward({60}, f32), cycle({60}, {1, -1})});
  row("top of short rows", [](In in) { return top(in[0], 3, 1, true); }, {normal({7, 10})});
  row("top one", [](In in) { return top(in[0], 1, 0, false); }, {awkward({100, 3}, f32)});
  row("top of long rows with ties", [](In in) { return top(in[0], 7, 1, true); },
      {whole({kN, 3001}, 0, 900, f16)});
  row("top of a row of NaNs", [](In in) { return top(in[0], 5, 0, false); }, {cycle({999}, {NAN})});
}

void add_fouriers(Table& row) {
  for (const int length : {1, 2, 3, 8, 12, 17, 64, 97, 100, 143, 256, 360, 1024}) {
    row(cat("Fourier of ", length), [=](In in) { return fourier(in[0], 1, length % 3 == 0); },
        {normal({length < 300 ? 5 : 1, length, 2})});
  }
  for (const DType type : {f16, f64}) {
    row(cat("Fourier of ", type),
        [](In in) { return Outputs{fourier(in[0], 0), fourier(in[0], 1, true)}; },
        {normal({29, 48, 2}, type)});
  }
  row("Fourier of columns", [](In in) { return fourier(in[0], 1) * 0.5; },
      {normal({kN, 40, kM, 2})});
  for (const int length : {1, 2, 6, 9, 58, 400}) {
    row(cat("real Fourier of ", length),
        [=](In in) {
          return Outputs{real_fourier(in[0], 1), inverse_real_fourier(in[1], 1, length)};
        },
        {normal({3, length}), normal({3, length / 2 + 1, 2})});
  }
  row("real Fourier of columns",
      [](In in) { return inverse_real_fourier(real_fourier(in[0], 0) * 2, 0, 60); },
      {normal({60, 21})});
}

}  // namespace

void add_numerics(Table& row) {
  add_sorts(row);
  add_fouriers(row);
}

}  // namespace treadle::test
