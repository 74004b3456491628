#include "ops/indexing.h"

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

using prim::kIndexed;

/// Where each element of a tensor of `shape` lies in the data: what Gather and Scatter share.
struct Places {
  Shape shape;
  Axes follows;
  Arrays indices;
};

Places along_axis(const Array& x, const Array& indices, int axis) {
  if (indices.rank() != x.rank()) {
    fail(ErrorKind::argument, "indices ", indices.type(), " must have the rank of ", x.type());
  }
  axis = normalize_axis(axis, x.rank());
  Places places{indices.shape(), axis_range(0, x.rank()), {}};
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis && x.guards().equal(indices.size(i), x.size(i))) continue;
    places.follows[i] = kIndexed;
    const Array index = i == axis ? indices : iota(x.graph(), indices.size(i), i, x.rank());
    places.indices.push_back(broadcast_to(index, places.shape));
  }
  return places;
}

Places by_tuples(const Array& x, const Array& indices, int batch) {
  const std::int64_t depth = x.guards().pin(indices.size(-1));
  const int outer = indices.rank() - 1;
  if (batch < 0 || batch > outer || depth < 1 || batch + depth > x.rank()) {
    fail(ErrorKind::argument, "indices ", indices.type(), " do not address ", x.type(), " after ",
         batch, " batch axes");
  }
  Places places{indices.shape(), axis_range(0, batch), {}};
  places.shape.pop_back();
  places.follows.resize(batch + depth, kIndexed);
  for (auto axis = static_cast<int>(batch + depth); axis < x.rank(); ++axis) {
    places.follows.push_back(static_cast<int>(places.shape.size()));
    places.shape.push_back(x.size(axis));
  }
  const Axes inner = axis_range(outer, static_cast<int>(places.shape.size()));
  for (std::int64_t i = 0; i < depth; ++i) {
    places.indices.push_back(broadcast_to(expand_dims(pick(indices, -1, i), inner), places.shape));
  }
  return places;
}

Array gather(const Array& x, Places places) {
  places.indices.insert(places.indices.begin(), x);
  return ops::apply(prim::Gather{places.follows}, places.indices);
}

Array scatter(const Array& x, Places places, const Array& updates, std::optional<Fn> combine) {
  places.indices.insert(places.indices.begin(), {x, updates});
  return ops::apply(prim::Scatter{places.follows, combine}, places.indices);
}

}  // namespace

Array take(const Array& x, const Array& indices, int axis) {
  axis = normalize_axis(axis, x.rank());
  Places places;
  for (int i = 0; i < x.rank(); ++i) {
    const Shape sizes = i == axis ? indices.shape() : Shape{x.size(i)};
    places.follows.push_back(i == axis ? kIndexed : static_cast<int>(places.shape.size()));
    places.shape.insert(places.shape.end(), sizes.begin(), sizes.end());
  }
  const Axes inner = axis_range(indices.rank(), indices.rank() + x.rank() - axis - 1);
  places.indices = {broadcast_to(expand_dims(indices, inner), places.shape)};
  return gather(x, places);
}

Array take_along_axis(const Array& x, const Array& indices, int axis) {
  return gather(x, along_axis(x, indices, axis));
}

Array gather_nd(const Array& x, const Array& indices, int batch) {
  return gather(x, by_tuples(x, indices, batch));
}

Array put_along_axis(const Array& x, const Array& indices, const Array& updates, int axis,
                     std::optional<Fn> combine) {
  return scatter(x, along_axis(x, indices, axis), updates, combine);
}

Array scatter_nd(const Array& x, const Array& indices, const Array& updates,
                 std::optional<Fn> combine) {
  return scatter(x, by_tuples(x, indices, 0), updates, combine);
}

Array confine(const Array& positions, const Dim& size, Border border) {
  if (border == Border::edge) return clip(positions, 0, size - 1);
  if (border == Border::wrap) return (positions % size + size) % size;
  if (border == Border::symmetric) {
    const Array phase = confine(positions, 2 * size, Border::wrap);
    return minimum(phase, (2 * size - 1) - phase);
  }
  const Array phase = abs(positions) % (2 * size - 2);
  return minimum(phase, (2 * size - 2) - phase);
}

Array pad(const Array& x, int axis, const Dim& before, const Dim& after, Border border) {
  // The border continues what cropping leaves.
  Guards& guards = x.guards();
  const Dim added_before = guards.max(before, 0);
  const Dim added_after = guards.max(after, 0);
  const Array kept = pad(x, axis, before - added_before, after - added_after);
  if (added_before == 0 && added_after == 0) return kept;
  const Dim size = kept.size(axis);
  const Array positions = iota(x.graph(), added_before + size + added_after) - added_before;
  return take(kept, confine(positions, size, border), axis);
}

}  // namespace treadle::ops
