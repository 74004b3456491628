#include <algorithm>
#include <cmath>

#include "numpy/support.h"

namespace treadle::numpy {
namespace {

Array head(const Array& x, int axis, int dropped = 1) { return along(x, axis, Slice{0, -dropped}); }
Array tail(const Array& x, int axis, int dropped = 1) { return along(x, axis, Slice{dropped}); }

/// A vector of positions for `axis` of `y`, in a shape that broadcasts to it.
Array aligned(const Array& positions, const Array& y, int axis) {
  if (positions.rank() != 1) return positions;
  return expand_dims(positions, axis_range(1, y.rank() - ops::normalize_axis(axis, y.rank())));
}

void check_vector(const Array& x) {
  if (x.rank() != 1) fail(ErrorKind::argument, "it needs a vector, not ", x.type());
}

Array blend(const Array& place, const std::function<Array(const Array&)>& element,
            Between between) {
  const Array share = place - floor(place);
  switch (between) {
    case Between::lower: return element(floor(place));
    case Between::higher: return element(ceil(place));
    case Between::nearest: return element(where(share <= 0.5, floor(place), ceil(place)));
    default: break;
  }
  const Array low = element(floor(place));
  const Array high = element(ceil(place));
  if (between == Between::midpoint) return (low + high) * 0.5;
  return where(share == 0, low, low * (1 - share) + high * share);
}

}  // namespace

Array quantile(const Array& x, const Array& q, const Over& axes, bool keep_dims, Between between,
               bool skip_nan) {
  return operation("quantile", [&] {
    const Kind kind = inexact(promoted({x, q}));
    if (kind.dtype.complex) fail(ErrorKind::argument, "complex numbers have no quantiles");
    const Axes merged = axes_of(axes, x.rank());
    const Array sorted = sort(merged_last(as(x, widened(kind)), merged));
    const Array count = skip_nan ? sum(~isnan(sorted), -1, {true}) : Array(sorted.size(-1));
    const Array place = ravel(as(q, widened(kind))) * (count - 1);
    const auto element = [&](const Array& at) {
      const Array positions = astype(maximum(at, 0), default_int());
      Places places =
          skip_nan ? along_axis(sorted, positions, -1) : Places{sorted, {Ellipsis{}, positions}};
      places.mode = sorted.size(-1) == 0 ? Mode::fill : Mode::clip;
      return places.get();
    };
    Array result = blend(place, element, between);
    if (!skip_nan) result = where(any(isnan(sorted), -1, {true}), NAN, result);

    Sizes shape = q.shape();
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool reduced = std::ranges::count(merged, axis) != 0;
      if (keep_dims || !reduced) shape.push_back(reduced ? 1 : x.size(axis));
    }
    return astype(reshape(moveaxis(result, -1, 0), shape), kind.dtype);
  });
}

Arrays average(const Array& x, const Array& weights, const Over& axes, bool keep_dims) {
  return operations("average", [&] {
    const Array spread = broadcast_to(as(weights, inexact(promoted({x, weights}))), x.shape());
    const Array total = sum(spread, axes, {keep_dims});
    return Arrays{sum(x * spread, axes, {keep_dims}) / total, total};
  });
}

Array cov(const Array& x, const Array& correction, const std::optional<Array>& repeats,
          const std::optional<Array>& weights) {
  return operation("cov", [&] {
    if (x.rank() != 2) fail(ErrorKind::argument, "it needs a matrix, not ", x.type());
    const Array shares = ones({x.size(1)}, inexact(kind_of(x)).dtype.real) * repeats.value_or(1) *
                         weights.value_or(1);
    const Arrays mean_and_total = average(x, shares, 1, true);
    const Array centred = x - mean_and_total[0];
    const Array total = sum(shares);
    const Array freedom = total - correction * (weights ? sum(shares * *weights) / total : 1);
    return matmul(centred, transpose(conj(centred * shares))) / freedom;
  });
}

Array corrcoef(const Array& x) {
  return operation("corrcoef", [&] {
    const Array covariance = cov(x);
    const Array deviations = sqrt(real(diagonal(covariance)));
    const Array scaled = covariance / expand_dims(deviations, 1) / deviations;
    return moved("clip", scaled, [](const ops::Array& data) { return ops::clip(data, -1, 1); });
  });
}

Array bin_edges(const Array& low, const Array& high, const Size& bins) {
  return operation("histogram", [&] {
    const Array slack = where(low == high, 0.5, 0);
    return linspace(low - slack, high + slack, bins + 1);
  });
}

Array histogram(const Arrays& coordinates, const Arrays& edges, const Array& weights,
                bool density) {
  return operation("histogram", [&] {
    if (coordinates.size() != edges.size()) fail(ErrorKind::argument, "each axis needs its edges");
    // One more bin at each end takes the points outside.
    Sizes shape;
    Subscripts cells;
    Array volumes = 1;
    for (std::size_t axis = 0; axis < edges.size(); ++axis) {
      check_vector(edges[axis]);
      const Array& x = coordinates[axis];
      const Size& count = edges[axis].size(0);
      cells.emplace_back(
          where(x == edges[axis][-1], count - 1, searchsorted(edges[axis], x, true)));
      shape.push_back(count + 1);
      volumes = expand_dims(volumes, -1) * diff(edges[axis]);
    }
    const Array all = Places{zeros(shape, numeric(kind_of(weights)).dtype), cells}.add(weights);
    const Array totals = Places{all, Subscripts(edges.size(), Slice{1, -1})}.get();
    return density ? totals / volumes / sum(totals) : totals;
  });
}

Array diff(const Array& x, int times, int axis) {
  return operation("diff", [&] {
    if (times < 0) fail(ErrorKind::argument, "the order cannot be negative");
    Array result = x;
    for (int i = 0; i < times && result.size(axis) > 0; ++i) {
      result = x.dtype() == DType::boolean ? tail(result, axis) != head(result, axis)
                                           : tail(result, axis) - head(result, axis);
    }
    return result;
  });
}

Array gradient(const Array& y, const Array& spacing, int axis) {
  return operation("gradient", [&] {
    if (y.size(axis) < 2) fail(ErrorKind::argument, "it needs two samples along axis ", axis);
    const Array values = as(y, inexact(promoted({y, spacing})));
    const int back = ops::normalize_axis(axis, y.rank()) - y.rank();
    const Array steps = spacing.rank() == 0 ? spacing : diff(aligned(spacing, y, axis), 1, back);
    const Array slopes = diff(values, 1, axis) / steps;
    const Array inner = [&] {
      if (spacing.rank() == 0) return (tail(values, axis, 2) - head(values, axis, 2)) / steps * 0.5;
      // The slope of the parabola through three neighbours.
      const Array before = head(steps, back);
      const Array after = tail(steps, back);
      return (head(slopes, axis) * after + tail(slopes, axis) * before) / (before + after);
    }();
    return concatenate({along(slopes, axis, Slice{0, 1}), inner, along(slopes, axis, Slice{-1})},
                       axis);
  });
}

Array trapezoid(const Array& y, const Array& spacing, int axis) {
  return operation("trapezoid", [&] {
    const Array values = as(y, inexact(kind_of(y)));
    const int back = ops::normalize_axis(axis, y.rank()) - y.rank();
    const Array steps = spacing.rank() == 0 ? spacing : diff(aligned(spacing, y, axis), 1, back);
    return 0.5 * sum(steps * (tail(values, axis) + head(values, axis)), axis);
  });
}

Array unwrap(const Array& x, const Array& period, const Array& jump, int axis) {
  return operation("unwrap", [&] {
    const Array values = as(x, inexact(kind_of(x)));
    const Array half = as(period, kind_of(values)) / 2;
    const Array steps = diff(values, 1, axis);
    const Array wrapped = (steps + half) % period - half;
    const Array shortest = where((wrapped == -half) & (steps > 0), half, wrapped);
    const Array changes = where(abs(steps) < maximum(half, jump), 0, shortest - steps);
    return concatenate(
        {along(values, axis, Slice{0, 1}), tail(values, axis) + cumsum(changes, axis)}, axis);
  });
}

Array interp(const Array& x, const Array& xs, const Array& ys, bool extend_left,
             bool extend_right) {
  return operation("interp", [&] {
    if (xs.rank() != 1 || xs.shape() != ys.shape() || xs.size(0) == 0) {
      fail(ErrorKind::argument, "the points need two vectors of one length, not ", xs.type(),
           " and ", ys.type());
    }
    const Array knots = as(xs, inexact(promoted({x, xs})));
    const Array right = clip(searchsorted(knots, x, /*right=*/true), 1, xs.size(0) - 1);
    const auto ends = [&](const Array& values) {
      return std::pair(take(values, right - 1, 0, Mode::clip), take(values, right, 0, Mode::clip));
    };
    const auto [x0, x1] = ends(knots);
    const auto [y0, y1] = ends(as(ys, inexact(kind_of(ys))));
    Array y = where(x0 == x1, y0, y0 + (x - x0) / where(x0 == x1, 1, x1 - x0) * (y1 - y0));
    if (!extend_left) y = where(x < along(knots, 0, 0), along(ys, 0, 0), y);
    return extend_right ? y : where(x > along(knots, 0, -1), along(ys, 0, -1), y);
  });
}

Array polyval(const Array& coefficients, const Array& x) {
  return operation("polyval", [&] {
    const Kind kind{numeric(promoted({coefficients, x})).dtype};
    if (coefficients.size(0) == 0) return zeros(x.shape(), kind.dtype);
    Array sum = as(along(coefficients, 0, 0), kind) + zeros(x.shape(), kind.dtype);
    for (std::int64_t i = 1; i < coefficients.size(0); ++i)
      sum = sum * x + along(coefficients, 0, i);
    return sum;
  });
}

Array polyder(const Array& coefficients) {
  return operation("polyder", [&] {
    check_vector(coefficients);
    const Array rest = head(as(coefficients, inexact(kind_of(coefficients))), 0);
    return rest * (rest.size(0) - arange(rest.size(0)));
  });
}

Array polyint(const Array& coefficients, const Array& constant) {
  return operation("polyint", [&] {
    check_vector(coefficients);
    const Size& count = coefficients.size(0);
    return concatenate({coefficients / (count - arange(count)), reshape(constant, {1})});
  });
}

}  // namespace treadle::numpy
