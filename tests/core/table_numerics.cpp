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
  for (const DType type : {boolean, i8, u64, bf16, f32, f64}) {
    row(cat("sort awkward ", type),
        [](In in) { return Outputs{sort(in[0]), argsort(in[0], -1, true), sort(in[1], 0, true)}; },
        {awkward({3, 37}, type), awkward({5}, type)})
        .slack = 0;
  }
  for (const Shape& shape : std::vector<Shape>{
           {1}, {9, 2}, {301, 3}, {0, 4}, {33, 16}, {5, 200}, {2, 3, 1024}, {17001}, {kN, kM}}) {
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
  for (const DType type : {i8, f64}) {
    row(cat("top of awkward ", type), [=](In in) { return top(in[0], 8, 1, type == i8); },
        {awkward({2, 43}, type)});
  }
  row("top of a row of NaNs", [](In in) { return top(in[0], 5, 0, false); }, {cycle({999}, {NAN})});
}

void add_fouriers(Table& row) {
  for (const int length : {1, 2, 12, 17, 64, 131, 143, 256, 360, 777}) {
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
  row("Fourier of many short rows",
      [](In in) {
        return Outputs{fourier(in[0], 1), real_fourier(in[1], 1), real_fourier(in[2], 1)};
      },
      {normal({19, 38, 2}), normal({19, 57}), normal({19, 10})});
  row("Fourier of columns of a prime length",
      [](In in) { return Outputs{fourier(in[0], 0, true), real_fourier(in[1], 0)}; },
      {normal({137, 9, 2}), normal({35, 9})});
  for (const int length : {1, 2, 6, 9, 58, 139, 200, 323, 315}) {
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

Array scattered(In in, const Axes& follows, std::optional<Fn> combine, bool unique = false) {
  return ops::apply(prim::Scatter{follows, combine, unique},
                    {in[0], in[1], broadcast_to(in[2], in[1].shape())});
}

void add_scatters(Table& row) {
  constexpr int kIndexed = prim::kIndexed;
  for (const DType type : {i32, i64, f32, f64}) {
    row(cat("crowded scatters of ", type),
        [=](In in) {
          return Outputs{scattered(in, {kIndexed}, Fn::add), scattered(in, {kIndexed}, Fn::max),
                         scattered(in, {kIndexed}, {})};
        },
        {normal({13}, type, 9), normal({9001}, type, 9), whole({9001}, -3, 9)})
        .slack = 10;
  }
  row("crowded sums of awkward floats", [=](In in) { return scattered(in, {kIndexed}, Fn::add); },
      {normal({9}), cycle({4000}, {1e-42, 1e30, INFINITY, 1, INFINITY, -INFINITY, NAN, -INFINITY}),
       cycle({4000}, {0, 1, 2, 2, 3, 3, 4, 5}, i32)})
      .slack = 10;
  row("scattered rows",
      [=](In in) {
        return Outputs{scattered(in, {kIndexed, 1}, Fn::add), scattered(in, {kIndexed, 1}, {})};
      },
      {normal({40, 12}), normal({kM * 9, 12}), whole({kM * 9, 1}, -20, 9, i32)});
  row("scatters within rows", [=](In in) { return scattered(in, {0, kIndexed}, Fn::mul); },
      {normal({kN, 30}), normal({kN, 70}), whole({kN, 70}, 0, 29)});
  row("unique updates",
      [=](In in) {
        const Array order = argsort(in[2]);
        return scattered({in[0], in[1], order}, {kIndexed}, Fn::add, true);
      },
      {normal({300}), normal({300}), normal({300})});
}

void add_sweeps(Table& row) {
  for (const Shape& shape : std::vector<Shape>{{70001}, {3, 20000}, {kN, 777}, {4200, 6}}) {
    row(cat("running reductions of ", shape),
        [](In in) {
          return Outputs{cumulative(Fn::add, in[0], -1), cumulative(Fn::max, in[0], 0) * 2};
        },
        {whole(shape, -99, 99, f32)});
  }
  row("long rows with seams",
      [](In in) {
        const Array rolled = concatenate({slice(in[0], 1, 97, 214), slice(in[0], 1, 0, 97)}, 1);
        return rolled * slice(pad(in[0], 1, 3, 2, 7), 1, 1, 311);
      },
      {normal({kN, 311})});
  row("columns of a large matrix", [](In in) { return sum(in[0] * in[1], {0}); },
      {whole({2101, 1}, -9, 9, f32), whole({520}, -9, 9, f32)});
  row("complex arithmetic", [](In in) { return paired(parts_of(in[0]) * parts_of(in[1])); },
      {normal({3, kM, 2}), normal({kM, 2})});
  row("small matrices", [](In in) { return swap_axes(in[0], 1, 2) * in[0] + in[1]; },
      {normal({37, 3, 3}), normal({37, 1, 3})});
  row("siblings",
      [](In in) {
        const Array shared = exp(in[0]) * in[1];
        return Outputs{shared + 1, flip(shared, 0) * shared, in[0] * 2, shared, sum(shared, {1})};
      },
      {normal({kN, 21}), normal({21})});
  row("a transpose beside runs of eight",
      [](In in) { return transpose(in[0], {1, 0}) + merge_axes(slice(in[1], 2, 0, 8), 1, 3); },
      {normal({32, 20}), normal({20, 4, 90})});
  row("siblings of a transpose",
      [](In in) {
        const Array sum = transpose(in[0], {1, 0}) + in[1];
        return Outputs{sum * 2, sum - flip(in[1], 1), transpose(in[2], {1, 0})};
      },
      {normal({36, 20}), normal({20, 36}), normal({40, 44}, f16)});
}

}  // namespace

void add_numerics(Table& row) {
  add_sorts(row);
  add_fouriers(row);
  add_scatters(row);
  add_sweeps(row);
}

}  // namespace treadle::test
