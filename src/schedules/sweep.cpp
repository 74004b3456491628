#include "schedules/sweep.h"

#include <array>

namespace treadle::kernel {

void each_index(Builder& builder, std::span<const Dim> shape,
                const std::function<void(const Index&)>& visit, const Index& prefix,
                int most_unrolled) {
  if (shape.empty()) {
    visit(prefix);
    return;
  }
  const auto step = [&](const Dim& position) {
    Index index = prefix;
    index.push_back(position);
    each_index(builder, shape.subspan(1), visit, index, most_unrolled);
  };
  if (const Dim count = product(shape); count.is_constant() && count.value() <= most_unrolled) {
    for (std::int64_t position = 0; position < shape[0].value(); ++position) step(position);
  } else {
    builder.loop(shape[0], step);
  }
}

Accumulated accumulate_lanes(Fn fn, Value terms) {
  Builder& builder = *terms.builder;
  const int lanes = terms.lanes();
  const Value identity = builder.constant(Scalar::identity(fn, terms.dtype()), lanes);
  for (int distance = 1; distance < lanes; distance *= 2) {
    std::vector<int> picks(lanes);
    for (int i = 0; i < lanes; ++i) picks[i] = lanes + i - distance;
    terms = builder.map(fn, {permute(std::array{identity, terms}, std::move(picks)), terms});
  }
  return {terms, slice(terms, lanes - 1, 1)};
}

int neighbours(const Sweep& sweep, int most) {
  if (!sweep.overlapping || sweep.lanes_inner || sweep.outer.size() < 2) return 1;
  const auto size = sweep.outer.end()[-2].constant();
  if (!size) return std::min(most, 4);
  return static_cast<int>(ceil_div(*size, ceil_div(*size, most)).value());
}

std::vector<Point> neighbouring_points(Builder& builder, const Sweep& sweep, const Point& first,
                                       int count) {
  if (count == 1) return {first};
  std::vector<Point> points(count, first);
  const std::size_t axis = sweep.outer.size() - 2;
  for (int i = 0; i < count; ++i) {
    Dim& position = points[i].index[axis];
    position = position * count + i;
    if (sweep.outer[axis] % count != 0) {
      points[i].mask = first.mask & builder.less(position, sweep.outer[axis]);
    }
  }
  return points;
}

}  // namespace treadle::kernel
