#include "ops/sorting.h"
#include "numpy/support.h"

namespace treadle::numpy {
namespace {

ops::Array keys_of(const Array& x) { return real_as(x, numeric(kind_of(x))); }

Array as_positions(const ops::Array& positions, const Size& size) {
  return array_of(size > INT32_MAX ? positions : ops::cast(positions, default_int()));
}

/// Stable sorts by each key in turn leave the last one in charge.
Array order_by(const Arrays& keys, int axis, bool descending) {
  std::optional<Array> order;
  const auto refine = [&](const Array& key) {
    const Array arranged = order ? take_along_axis(key, *order, axis) : key;
    const Array step =
        as_positions(ops::argsort(keys_of(arranged), axis, descending), key.size(axis));
    order = order ? take_along_axis(*order, step, axis) : step;
  };
  for (const Array& key : keys) {
    if (key.shape() != keys[0].shape()) fail(ErrorKind::argument, "the keys differ in shape");
    if (key.dtype().complex) refine(imag(key));
    refine(real(key));
  }
  if (!order) fail(ErrorKind::argument, "it needs at least one key");
  return *order;
}

/// The order of sorting, in which NaN is greatest.
Array precedes(const Array& a, const Array& b) {
  if (!promoted({a, b}).is_inexact()) return a < b;
  return (a < b) | (isnan(b) & ~isnan(a));
}

}  // namespace

Array sort(const Array& x, int axis, bool descending) {
  return operation("sort", [&] {
    if (x.dtype().complex) return take_along_axis(x, argsort(x, axis, descending), axis);
    return as(array_of(ops::sort(keys_of(x), axis, descending)), kind_of(x));
  });
}

Array argsort(const Array& x, int axis, bool descending) {
  return operation("argsort", [&] { return order_by({x}, axis, descending); });
}

Array lexsort(const Arrays& keys, int axis) {
  return operation("lexsort", [&] { return order_by(keys, axis, false); });
}

Arrays top_k(const Array& x, const Size& count, int axis) {
  return operations("top_k", [&] {
    if (count < 0 || count > x.size(axis)) {
      fail(ErrorKind::argument, "axis ", axis, " of ", x.type(), " does not have ", count,
           " elements");
    }
    const ops::Top top = ops::top_k(keys_of(x), to_dim(count), axis);
    return Arrays{as(array_of(top.values), kind_of(x)), as_positions(top.positions, x.size(axis))};
  });
}

// Bisection without a branch: each step decides one bit of the count of elements that come before.
Array searchsorted(const Array& sorted, const Array& values, bool right) {
  return operation("searchsorted", [&] {
    if (sorted.rank() != 1) fail(ErrorKind::argument, "it searches a vector, not ", sorted.type());
    const Size& size = sorted.size(0);
    const DType type = size > INT32_MAX / 2 ? DType::i64 : DType::i32;
    std::int64_t reach = 1;
    while (reach <= size) reach *= 2;
    ops::Array count = ops::full(current_graph(), {type, to_shape(values.shape())}, 0);
    for (std::int64_t step = reach / 2; step > 0; step /= 2) {
      const ops::Array tried = ops::minimum(count + step, to_dim(size));
      const Array element = take(sorted, array_of(tried - 1));
      const Array before = right ? ~precedes(values, element) : precedes(element, values);
      count = ops::where(value_of(before).data, tried, count);
    }
    return count;
  });
}

Array isin(const Array& x, const Array& members) {
  return operation("isin", [&] {
    if (members.count() == 0) return zeros(x.shape(), DType::boolean);
    const Array ordered = sort(ravel(as(members, promoted({x, members}))));
    return take(ordered, searchsorted(ordered, x), 0, Mode::clip) == x;
  });
}

Unique unique_rows(const Array& x, const std::optional<Size>& size) {
  const Arrays steps = operations("unique", [&] {
    if (x.rank() != 2) fail(ErrorKind::argument, "it needs a matrix, not ", x.type());
    Arrays keys;
    for (std::int64_t column = x.size(1).value(); column-- > 0;)
      keys.push_back(along(x, 1, column));
    const Array order = lexsort(keys);
    const Array rows = take(x, order);
    const Array earlier = roll(rows, 1, 0);
    const Array differs = any(precedes(rows, earlier) | precedes(earlier, rows), 1);
    return Arrays{order, differs | (arange(x.size(0)) == 0)};
  });
  const Array& order = steps[0];
  const Array& begins = steps[1];
  const Array starts = nonzero(begins, size)[0];
  const Arrays results = operations("unique", [&] {
    const Array first = take(order, starts, 0, Mode::clip);
    const Array groups = cumsum(begins) - 1;
    return Arrays{take(x, first), first, Places{groups, {order}, Mode::error, true}.set(groups),
                  Places{zeros_like(starts), {groups}, Mode::fill}.add(1)};
  });
  return {results[0], results[1], results[2], results[3]};
}

}  // namespace treadle::numpy
