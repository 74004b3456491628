#include "compiler/sweep_space.h"

#include <algorithm>

#include "compiler/index_maps.h"

namespace treadle {

Space::Space(Shape whole, const Axes& order, const Axes& inner_axes)
    : shape(std::move(whole)), origin(shape.size()) {
  for (const int axis : order) {
    if (shape[axis] == 1) continue;
    sweep.lanes_inner = std::ranges::count(inner_axes, axis) > 0;
    (sweep.lanes_inner ? inner : outer).push_back(axis);
  }
}

Space Space::ordered() const {
  Space space = *this;
  space.sweep.ordered = true;
  space.sweep.lanes_inner = false;
  return space;
}

kernel::Sweep Space::to_sweep() const {
  kernel::Sweep result = sweep;
  result.outer = pick(shape, outer);
  result.inner = pick(shape, inner);
  if (Shape& sizes = sweep.lanes_inner ? result.inner : result.outer; merged > 1) {
    const Dim length = product(std::span(sizes).last(merged));
    sizes.resize(sizes.size() - merged);
    sizes.push_back(length);
  }
  return result;
}

Index Space::index(const kernel::Point& point, const kernel::Point* within) const {
  Index result = origin;
  const auto fill = [&](const Axes& axes, Index positions) {
    if (&axes == &vector_axes() && merged > 1) {
      const Index tail = unflatten(positions.back(), pick(shape, std::span(axes).last(merged)));
      positions.pop_back();
      positions = joined(positions, tail);
    }
    for (std::size_t i = 0; i < axes.size(); ++i) result[axes[i]] += positions[i];
  };
  fill(outer, point.index);
  if (within != nullptr) fill(inner, within->index);
  return result;
}

Space SweepWriter::space_of(ValueId value, const Axes& inner) const {
  const Axes& order = emission.layouts.order(value);
  if (portion == nullptr) return {emission.graph[value].type.shape, order, inner};
  Space space(portion->extent, order, inner);
  space.origin = portion->origin;
  return space;
}

EmittedKernel SweepWriter::write(Space space,
                                 const std::function<void(const Sweeping&)>& body) const {
  space.sweep.threads = threads;
  space.sweep.element_bytes = 8;
  for (const ValueId output : group().outputs) {
    const int bytes = byte_width(emission.fusion.storage[output].value());
    space.sweep.element_bytes = std::min(space.sweep.element_bytes, bytes);
  }
  const Axes& axes = space.vector_axes();
  const int lanes = emission.context.target.vector_bytes / 4;
  const auto fills_vectors = [&] {
    const Dim length = product(pick(space.shape, std::span(axes).last(space.merged)));
    return length % lanes == 0 || length.range().min >= std::int64_t{16} * lanes;
  };
  const bool may_merge = !space.sweep.overlapping && space.sweep.square == 0 && !space.keeps_axes;
  while (may_merge && space.merged < std::ssize(axes) && !fills_vectors()) ++space.merged;
  for (;; --space.merged) {
    kernel::Builder builder(index_type);
    Elements elements(emission, builder, number);
    schedule({builder, emission.context.target, emission.graph.guards()}, space.to_sweep(),
             [&](const kernel::Team& team) {
               body({emission, group(), space, builder, elements, team});
             });
    if (space.merged > 1 && builder.scattered_accesses() > 0) continue;
    return {builder.finish(), elements.checks(), elements.computed(), product(space.shape) * 2};
  }
}

}  // namespace treadle
