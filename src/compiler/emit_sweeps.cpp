#include <algorithm>

#include "compiler/emit.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "schedules/sweep.h"

namespace treadle {
namespace {

using kernel::Point;
using kernel::Team;
using kernel::Value;
using kernel::Variable;

/// A shape split into outer and inner axes. Trailing ones of the kind that vectors run along may be
/// merged into one, to fill vectors where the last axis is short.
struct Space {
  Shape shape;
  Axes outer;
  Axes inner;
  kernel::Sweep sweep;
  int merged = 1;

  Space(Shape whole, const Axes& order, const Axes& inner_axes) : shape(std::move(whole)) {
    for (const int axis : order) {
      if (shape[axis] == 1) continue;
      sweep.lanes_inner = std::ranges::count(inner_axes, axis) > 0;
      (sweep.lanes_inner ? inner : outer).push_back(axis);
    }
  }

  const Axes& vector_axes() const { return sweep.lanes_inner ? inner : outer; }

  kernel::Sweep to_sweep() const {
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

  /// Inner axes are 0 unless `within` is given.
  Index index(const Point& point, const Point* within = nullptr) const {
    Index result(shape.size());
    const auto fill = [&](const Axes& axes, Index positions) {
      if (&axes == &vector_axes() && merged > 1) {
        const Index tail = unflatten(positions.back(), pick(shape, std::span(axes).last(merged)));
        positions.pop_back();
        positions = joined(positions, tail);
      }
      for (std::size_t i = 0; i < axes.size(); ++i) result[axes[i]] = positions[i];
    };
    fill(outer, point.index);
    if (within != nullptr) fill(inner, within->index);
    return result;
  }
};

/// The body of a sweep.
struct Body {
  const Emission& emission;
  const Group& group;
  const Space& space;
  kernel::Builder& builder;
  Elements& elements;
  const Team& team;

  const Node& anchor() const { return emission.graph[group.anchor]; }

  void map() const {
    for (int neighbour = 0; const Point& point : team.points) {
      if (space.sweep.square) elements.set_neighbour(neighbour++);
      elements.write(group.outputs, space.index(point), point.mask, team.active, {});
    }
  }

  void reduce() const {
    std::vector<Elements::Known> known(team.points.size());
    for (const ValueId member : group.members) {
      if (emission.graph[member].is<prim::Reduce>()) reduction_pass(member, known);
    }
    std::vector<ValueId> results;
    std::vector<ValueId> terms;
    for (const ValueId output : group.outputs) {
      (emission.fusion.membership[output].reduced ? results : terms).push_back(output);
    }
    for (std::size_t i = 0; i < known.size(); ++i) {
      const Point& point = team.points[i];
      elements.write(results, space.index(point), point.mask, team.leader, known[i]);
      if (terms.empty()) continue;
      team.each([&](const Point& inner) {
        elements.write(terms, space.index(point, &inner), point.mask & inner.mask, team.active,
                       known[i]);
      });
    }
  }

  /// Most windows touch no padding, and those go without masks. Indices only grow along the sweep's
  /// axes, so the first and the last term decide.
  void reduce_windows() const {
    Point corner{Index(space.inner.size())};
    const ValueId term = anchor().operands[0];
    const Value first = elements.avoids_padding(term, space.index(team.points.front(), &corner));
    for (std::size_t i = 0; i < space.inner.size(); ++i)
      corner.index[i] = space.shape[space.inner[i]] - 1;
    const Value last = elements.avoids_padding(term, space.index(team.points.back(), &corner));
    const auto interior = [&] {
      Team whole = team;
      for (Point& point : whole.points) point.mask = team.points.front().mask;
      elements.without_padding(
          [&] { Body{emission, group, space, builder, elements, whole}.reduce(); });
    };
    const Value exist = ~any(team.points.front().mask & ~team.points.back().mask);
    builder.branch(first & last & exist, interior, [&] { reduce(); });
  }

  void reduction_pass(ValueId value, std::vector<Elements::Known>& known) const {
    const Node& node = emission.graph[value];
    const Fn fn = node.as<prim::Reduce>()->fn;
    const DType dtype = compute_type(node.type.dtype);
    const Value identity = builder.constant(Scalar::identity(fn, dtype), team.lanes);
    const ValueId term = node.operands[0];
    const bool contracts = fn == Fn::add && is_float(dtype) && emission.graph[term].is(Fn::mul) &&
                           !emission.fusion.storage[term];

    std::vector<Variable> partials;
    partials.reserve(known.size());
    while (partials.size() < known.size()) partials.push_back(builder.variable(identity));
    team.each([&](const Point& inner) {
      for (std::size_t i = 0; i < known.size(); ++i) {
        const Index index = space.index(team.points[i], &inner);
        const Value mask = team.points[i].mask & inner.mask;
        const auto get = [&](ValueId v) { return elements.get(v, index, mask, known[i]); };
        const Value before = partials[i].get();
        const Value first = get(contracts ? emission.graph[term].operands[0] : term);
        const Value after = contracts ? fma(first, get(emission.graph[term].operands[1]), before)
                                      : builder.map(fn, {before, first});
        partials[i].set(select(inner.mask, after, before));
      }
    });
    for (std::size_t i = 0; i < known.size(); ++i)
      known[i][value] = team.combine(fn, partials[i].get());
  }

  void cumulative() const {
    const Fn fn = anchor().as<prim::Cumulative>()->fn;
    const Scalar identity = Scalar::identity(fn, compute_type(anchor().type.dtype));
    const Variable running = builder.variable(builder.constant(identity, team.lanes));
    const Point& point = team.points[0];
    team.each([&](const Point& inner) {
      const Index index = space.index(point, &inner);
      const Value term = elements.get(anchor().operands[0], index, point.mask);
      const Value total = builder.map(fn, {running.get(), term});
      running.set(total);
      elements.write(group.outputs, index, point.mask, team.active, {{group.anchor, total}});
    });
  }

  /// One thread holds the whole of the mixed axes, and transforms them one after another.
  void mix() const {
    const auto& [matrix, axes] = *anchor().as<prim::Mix>();
    const Point& point = team.points[0];
    std::map<std::pair<int, std::int64_t>, Value> stages;
    // The element at `index` once the first `done` axes are mixed.
    const std::function<Value(int, Index)> mixed = [&](int done, Index index) {
      if (done == 0) return elements.get(anchor().operands[0], index, point.mask);
      const Shape bounds(axes, std::ssize(matrix) + std::ssize(matrix[0]));
      const std::pair key{done, flatten(index, bounds).value()};
      if (const auto found = stages.find(key); found != stages.end()) return found->second;
      const std::vector<double>& row = matrix[index[done - 1].value()];
      std::optional<Value> sum;
      for (std::int64_t i = 0; i < std::ssize(row); ++i) {
        if (row[i] == 0) continue;
        index[done - 1] = i;
        const Value term = mixed(done - 1, index);
        sum = sum ? fma(term, term.like(row[i]), *sum) : term * term.like(row[i]);
      }
      return stages[key] = sum.value_or(builder.constant(compute_type(anchor().type.dtype), 0));
    };
    const Shape sizes(axes, std::ssize(matrix));
    for (std::int64_t place = 0; place < product(sizes).value(); ++place) {
      Index index = space.index(point);
      std::ranges::copy(unflatten(place, sizes), index.begin());
      elements.write(group.outputs, index, point.mask, team.active,
                     {{group.anchor, mixed(axes, index)}});
    }
  }

  void copy_data() const {
    const Point& point = team.points[0];
    const Index index = space.index(point);
    elements.store(group.anchor, index, point.mask & team.active,
                   elements.get(anchor().operands[0], index, point.mask));
  }

  void update() const {
    const Point& point = team.points[0];
    team.each([&](const Point& inner) {
      const Index index = space.index(point, &inner);
      Value mask = point.mask & team.active;
      Value element = elements.get(anchor().operands[1], index, point.mask);
      const Index place = elements.locate(group.anchor, index, mask);
      if (const auto fn = anchor().as<prim::Scatter>()->combine) {
        element = builder.map(*fn, {elements.load(group.anchor, place, mask), element});
      }
      elements.store(group.anchor, place, mask, element);
    });
  }
};

class SweepEmitter {
 public:
  SweepEmitter(const Emission& emission, int group, DType index_type)
      : emission_(emission),
        graph_(emission.graph),
        number_(group),
        group_(emission.fusion.groups[group]),
        index_type_(index_type) {}

  std::vector<EmittedKernel> run() const {
    const Node& anchor = graph_[group_.anchor];
    if (const auto* reduce = anchor.as<prim::Reduce>()) {
      Space space = space_of(anchor.operands[0], reduce->axes);
      // Vectors along a very short axis are mostly empty, so they had better cross it.
      if (space.sweep.lanes_inner && !space.outer.empty() &&
          product(pick(space.shape, space.inner)).range().max <= 4) {
        space.sweep.lanes_inner = false;
      }
      space.sweep.overlapping = reads_windows(anchor.operands[0]);
      // Neighbours share loads only if the last axis of the window is the one that is unrolled.
      if (space.sweep.overlapping && !space.sweep.lanes_inner) std::ranges::sort(space.inner);
      const bool splits = space.sweep.overlapping && !space.sweep.lanes_inner &&
                          !emission_.context.target.is_gpu() && pads_only_windows();
      return {emit(space, splits ? &Body::reduce_windows : &Body::reduce)};
    }
    if (const auto* cumulative = anchor.as<prim::Cumulative>()) {
      return {emit(ordered(space_of(group_.anchor, {cumulative->axis})), &Body::cumulative)};
    }
    if (const auto* mix = anchor.as<prim::Mix>()) {
      const Axes mixed = axis_range(0, mix->axes);
      return {emit(ordered(space_of(group_.anchor, mixed)), &Body::mix)};
    }
    if (const auto* scatter = anchor.as<prim::Scatter>()) {
      // Updates that differ on a followed axis cannot collide, so those axes go in parallel.
      const Shape& shape = graph_[anchor.operands[1]].type.shape;
      Axes order = axis_range(0, static_cast<int>(shape.size()));
      Axes serial = order;
      std::erase_if(serial,
                    [&](int axis) { return std::ranges::count(scatter->follows, axis) > 0; });
      return {emit(space_of(group_.anchor, {}), &Body::copy_data),
              emit(ordered({shape, order, serial}), &Body::update)};
    }
    return {emit(in_squares(space_of(group_.anchor, {})), &Body::map)};
  }

 private:
  Space space_of(ValueId value, const Axes& inner) const {
    return {graph_[value].type.shape, emission_.layouts.order(value), inner};
  }

  static Space ordered(Space space) {
    space.sweep.ordered = true;
    space.sweep.lanes_inner = false;
    return space;
  }

  /// If every load that crosses memory runs along one other axis, pairs that axis with the last.
  Space in_squares(Space space) const {
    const Target& target = emission_.context.target;
    const int side = target.vector_bytes / 4;
    const auto fills = [&](int axis) { return space.shape[axis].range().min >= side; };
    if (target.is_gpu() || space.outer.size() < 2 || !fills(space.outer.back())) return space;

    const auto gathers_at = [&](std::optional<int> stepped) {
      kernel::Builder builder(index_type_);
      Elements elements(emission_, builder, number_);
      Index index = generic_index(space.shape);
      index[space.outer.back()] = index[space.outer.back()] * side + builder.lane(side);
      if (stepped) index[*stepped] += 1;
      elements.get(group_.anchor, index, builder.always());
      constexpr std::size_t kMostWork = 12;  // The body is repeated for each row of the square.
      const bool plain = elements.checks().empty() && elements.computed().size() <= kMostWork;
      return plain ? elements.gathers() : std::vector<Dim>();
    };
    const std::vector<Dim> here = gathers_at(std::nullopt);
    const auto partner = std::find_if(space.outer.begin(), space.outer.end() - 1, [&](int axis) {
      return !here.empty() && fills(axis) &&
             std::ranges::equal(gathers_at(axis), here,
                                [](const Dim& a, const Dim& b) { return a - b == 1; });
    });
    space.sweep.square = partner != space.outer.end() - 1;
    if (space.sweep.square) std::rotate(partner, partner + 1, space.outer.end() - 1);
    return space;
  }

  /// Whether the group is one reduction, and all its padding lies beneath that and beneath nothing
  /// that reorders positions within an axis.
  bool pads_only_windows() const {
    std::set<std::pair<ValueId, bool>> seen;
    const std::function<bool(ValueId, bool)> fits = [&](ValueId value, bool may_pad) {
      const Node& node = graph_[value];
      const bool member = emission_.fusion.membership[value].group == number_;
      if ((!member && emission_.fusion.storage[value]) || !seen.emplace(value, may_pad).second)
        return true;
      if (node.is<prim::Pad>() && !may_pad) return false;
      if (member && value != group_.anchor && node.is<prim::Reduce, prim::Broadcast>())
        return false;
      may_pad = value == group_.anchor ||
                (may_pad && node.is<prim::Map, prim::Cast, prim::Bitcast, prim::Transpose,
                                    prim::Windows, prim::Pad>());
      return std::ranges::all_of(node.operands,
                                 [&](ValueId operand) { return fits(operand, may_pad); });
    };
    return std::ranges::all_of(group_.outputs, [&](ValueId output) { return fits(output, false); });
  }

  bool reads_windows(ValueId value, int depth = 8) const {
    if (depth == 0 || emission_.fusion.storage[value]) return false;
    return graph_[value].is<prim::Windows>() ||
           std::ranges::any_of(graph_[value].operands,
                               [&](ValueId operand) { return reads_windows(operand, depth - 1); });
  }

  /// Merges as many axes as help to fill vectors, so long as memory is still read in whole ones.
  EmittedKernel emit(Space space, void (Body::*work)() const) const {
    space.sweep.element_bytes = 8;
    for (const ValueId output : group_.outputs) {
      const int bytes = byte_width(emission_.fusion.storage[output].value());
      space.sweep.element_bytes = std::min(space.sweep.element_bytes, bytes);
    }
    const Axes& axes = space.vector_axes();
    const int lanes = emission_.context.target.vector_bytes / 4;
    const auto fills_vectors = [&] {
      const Dim length = product(pick(space.shape, std::span(axes).last(space.merged)));
      return length % lanes == 0 || length.range().min >= std::int64_t{16} * lanes;
    };
    while (!space.sweep.overlapping && !space.sweep.square && space.merged < std::ssize(axes) &&
           !fills_vectors()) {
      ++space.merged;
    }
    for (;; --space.merged) {
      kernel::Builder builder(index_type_);
      Elements elements(emission_, builder, number_);
      schedule({builder, emission_.context.target, graph_.guards()}, space.to_sweep(),
               [&](const Team& team) {
                 (Body{emission_, group_, space, builder, elements, team}.*work)();
               });
      if (space.merged > 1 && builder.scattered_accesses() > 0) continue;
      return {builder.finish(), elements.checks(), elements.computed(), product(space.shape) * 2};
    }
  }

  const Emission& emission_;
  const Graph& graph_;
  int number_;
  const Group& group_;
  DType index_type_;
};

}  // namespace

std::vector<EmittedKernel> emit_sweeps(const Emission& emission, int group, DType index_type) {
  const Node& anchor = emission.graph[emission.fusion.groups[group].anchor];
  if (anchor.is<prim::Sort>()) return emit_sort(emission, group, index_type);
  if (anchor.is<prim::Fourier>()) return {emit_fourier(emission, group, index_type)};
  return SweepEmitter(emission, group, index_type).run();
}

}  // namespace treadle
