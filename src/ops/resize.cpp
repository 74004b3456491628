#include "ops/resize.h"

#include <cmath>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/reductions.h"
#include "ops/sampling.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

using Kind = Interpolation::Kind;
using Rounding = Interpolation::Rounding;

Array rounded(const Array& positions, Rounding rounding) {
  switch (rounding) {
    case Rounding::half_down: return ceil(positions - 0.5);
    case Rounding::half_up: return floor(positions + 0.5);
    case Rounding::down: return floor(positions);
    default: return ceil(positions);
  }
}

/// The weight of a neighbour at distance `d`.
Array filter(const Array& d, const Interpolation& how) {
  if (how.kind == Kind::linear) return maximum(1 - d, 0);
  const double a = how.cubic_coefficient;
  const Array near = ((a + 2) * d - (a + 3)) * square(d) + 1;
  const Array far = (((d - 5) * d + 8) * d - 4) * a;
  return where(d <= 1, near, where(d < 2, far, 0));
}

/// The elements that make up each sample. They lie along an axis where positions have size 1.
struct Neighbours {
  Array indices;
  Array weights;

  static Neighbours of(const Array& positions, int axis, const Interpolation& how) {
    const double radius = std::ceil((how.kind == Kind::linear ? 1 : 2) * how.stretch);
    const Dim reach = Scalar::of(DType::i64, radius).to_int();
    const Array offsets = iota(positions.graph(), 2 * reach, axis, positions.rank()) + (1 - reach);
    const Array places = floor(positions) + cast(offsets, positions.dtype());
    return {cast(places, DType::i64), filter(abs(places - positions) / how.stretch, how)};
  }
};

Array within(const Array& indices, const Dim& size) { return (indices >= 0) & (indices < size); }

Array fold_back(const Array& indices, const Dim& size, Outside outside, bool align_corners) {
  if (outside != Outside::reflection) return confine(indices, size, Border::edge);
  if (align_corners) return confine(indices, size, Border::reflect);
  // The mirror stands at the outer edge of the last element, which thus appears twice.
  const Array phase = confine(indices, 2 * size, Border::wrap);
  return minimum(phase, (2 * size - 1) - phase);
}

}  // namespace

Array resample(const Array& x, int axis, const Array& positions, const Interpolation& how) {
  axis = normalize_axis(axis, x.rank());
  const Dim size = x.size(axis);
  if (how.kind == Kind::nearest) {
    const Array nearest = cast(rounded(positions, how.rounding), DType::i64);
    return take(x, confine(nearest, size, Border::edge), axis);
  }
  auto [indices, weights] = Neighbours::of(expand_dims(positions, {0}), 0, how);
  if (how.exclude_outside) weights = where(within(indices, size), weights, 0);
  if (how.exclude_outside || how.stretch != 1) weights = weights / sum(weights, {0}, kKeepDims);

  const DType wide = is_float(x.dtype()) ? compute_type(x.dtype()) : DType::f32;
  const Array seen = cast(take(x, confine(indices, size, Border::edge), axis), wide);
  weights = expand_dims(cast(weights, wide), axis_range(2, seen.rank() - axis));
  return cast(sum(seen * weights, {axis}), x.dtype());
}

Array grid_sample(const Array& x, const Array& grid, Kind kind, Outside outside,
                  bool align_corners) {
  const int rank = x.rank() - 2;
  if (rank < 1 || grid.rank() != x.rank() || !x.guards().equal(grid.size(-1), rank)) {
    fail(ErrorKind::argument, "the grid ", grid.type(), " does not hold points of ", x.type());
  }
  Arrays positions;
  for (int i = 0; i < rank; ++i) {
    const Dim size = x.size(i + 2);
    const Array unit = widen(pick(grid, -1, rank - 1 - i)) + 1;
    positions.push_back(align_corners ? unit / 2 * (size - 1) : (unit * size - 1) / 2);
  }
  return sample_at(x, positions, kind, outside, align_corners);
}

Array sample_at(const Array& x, const Arrays& positions, Kind kind, Outside outside,
                bool align_corners) {
  const int rank = x.rank() - 2;
  // Everything below is [batch, channel, neighbours..., positions...].
  const DType wide = is_float(x.dtype()) ? compute_type(x.dtype()) : DType::f32;
  Array weight = constant(x.graph(), Scalar::of(wide, 1));
  Array inside = constant(x.graph(), Scalar::of(DType::boolean, 1));
  Arrays operands{x};
  for (int i = 0; i < rank; ++i) {
    const Dim size = x.size(i + 2);
    const Array places = expand_dims(positions[i], axis_range(1, rank + 2));
    Array indices = cast(round(places), DType::i64);
    if (kind != Kind::nearest) {
      const auto neighbours = Neighbours::of(places, i + 2, {.kind = kind});
      indices = neighbours.indices;
      weight = weight * cast(neighbours.weights, wide);
    }
    inside = inside & within(indices, size);
    operands.push_back(fold_back(indices, size, outside, align_corners));
  }
  Shape shape = inside.shape();
  shape[1] = x.size(1);
  for (int i = 1; i <= rank; ++i) operands[i] = broadcast_to(operands[i], shape);
  Axes follows{0, 1};
  follows.resize(x.rank(), prim::kIndexed);
  Array terms = cast(ops::apply(prim::Gather{follows}, operands), wide) * weight;
  if (outside == Outside::zeros) terms = where(inside, terms, 0);
  return cast(sum(terms, axis_range(2, rank + 2)), x.dtype());
}

}  // namespace treadle::ops
