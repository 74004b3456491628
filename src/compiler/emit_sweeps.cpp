#include <algorithm>

#include "compiler/emit.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "compiler/seams.h"
#include "compiler/sweep_space.h"
#include "schedules/prefetch.h"
#include "tiles/vector_loads.h"

namespace treadle {
namespace {

using kernel::Point;
using kernel::Team;
using kernel::Value;
using kernel::Variable;

constexpr int kGpuOverlap = 4;

bool is_slow(const Node& node) {
  return node.is<prim::Map>() && is_transcendental(node.as<prim::Map>()->fn);
}

/// Whether a kernel meets such a primitive, soon, on its way from `value` to memory.
template <class Wanted>
bool goes_through(const Emission& emission, ValueId value, int depth = 8) {
  if (depth == 0 || emission.fusion.storage[value]) return false;
  return emission.graph[value].is<Wanted>() ||
         std::ranges::any_of(emission.graph[value].operands, [&](ValueId operand) {
           return goes_through<Wanted>(emission, operand, depth - 1);
         });
}

/// The body of a sweep.
struct Body : Sweeping {
  /// Terms of a reduction that later passes read from workgroup memory, and do not compute again.
  using Kept = std::map<ValueId, kernel::MemoryRef>;

  /// `point` counts the team's.
  Dim place_of(std::size_t point, const Point& inner) const {
    const Dim place = flatten(inner.index, space.to_sweep().inner);
    return room_length() * static_cast<std::int64_t>(point) +
           (space.sweep.lanes_inner ? place : place * team.lanes + builder.lane(team.lanes));
  }
  std::int64_t terms_at_most() const { return product(pick(space.shape, space.inner)).range().max; }
  std::int64_t room_length() const {
    return space.sweep.lanes_inner ? terms_at_most() + team.lanes : terms_at_most() * team.lanes;
  }

  Elements::Known recall(Elements::Known known, const Kept& kept, std::size_t point,
                         const Point& inner) const {
    for (const auto& [value, memory] : kept)
      known[value] = builder.load(memory, place_of(point, inner), builder.always());
    return known;
  }

  /// Whether only this kernel reads `term`, and only at the position in hand.
  bool is_read_in_place(ValueId term) const {
    const Graph& graph = emission.graph;
    return std::ranges::all_of(users_of(graph)[term], [&](ValueId user) {
      return std::ranges::count(group.members, user) > 0 &&
             (graph[user].is<prim::Reduce>() ||
              (graph[user].is<prim::Map>() &&
               emission.fusion.membership[user].position == generic_index(space.shape)));
    });
  }

  /// Memory for the terms, if they are slow, needed again, and fit a CPU's cache, as in a softmax.
  std::optional<kernel::MemoryRef> room_for(ValueId term) const {
    constexpr std::int64_t kMostKept = 1 << 15;
    const auto reads = [&](ValueId member) {
      return std::ranges::count(emission.graph[member].operands, term) > 0;
    };
    if (emission.context.target.is_gpu() ||
        terms_at_most() > kMostKept / (space.sweep.lanes_inner ? 1 : team.lanes) ||
        std::ranges::count_if(group.members, reads) < 2) {
      return std::nullopt;
    }
    const bool pays = std::ranges::count(group.members, term) > 0
                          ? is_slow(emission.graph[term])
                          : goes_through<prim::Gather>(emission, term) && is_read_in_place(term);
    if (!pays) return std::nullopt;
    return builder.workgroup_memory(compute_type(emission.graph[term].type.dtype),
                                    room_length() * std::ssize(team.points));
  }

  void map() const {
    if (emission.context.target.is_gpu() && space.sweep.overlap > 1) {
      // All loads go first, since a driver may not know that the stores leave them alone.
      for (const Point& point : team.points) {
        for (const ValueId output : group.outputs) {
          const Index& position = emission.fusion.membership[output].position;
          elements.get(output, instantiate(position, space.index(point)), point.mask);
        }
      }
    }
    for (int neighbour = 0; const Point& point : team.points) {
      if (space.sweep.square == 0) {
        write_between_seams(*this, point);
        continue;
      }
      const Value stores = team.active & is_own_row(point, neighbour);
      elements.set_neighbour(neighbour++);
      elements.write(group.outputs, space.index(point), point.mask, stores, {});
    }
  }

  /// A CPU's last square overlaps the one before it, whose rows may be updated in place by then.
  Value is_own_row(const Point& point, int neighbour) const {
    const Dim& size = space.shape[space.outer.end()[-2]];
    const int side = space.sweep.square;
    if (emission.context.target.is_gpu() || size % side == 0) return builder.always();
    const Dim& row = point.index.end()[-2];
    return builder.less((row - neighbour) % side, 1) | builder.less(size / side * side - 1, row);
  }

  /// The inner axes are short, and each lane takes the whole of them.
  void map_records() const {
    const Point& point = team.points[0];
    std::vector<Index> fields;
    team.each([&](const Point& inner) { fields.push_back(space.index(point, &inner)); });
    elements.write_record(group.outputs, fields, point.mask, team.active,
                          std::vector<Elements::Known>(fields.size()));
  }

  void reduce() const {
    std::vector<Elements::Known> known(team.points.size());
    Kept kept;
    for (const std::vector<ValueId>& pass : reductions_by_pass()) reduction_pass(pass, known, kept);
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
                       recall(known[i], kept, i, inner));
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
          [&] { Body{{emission, group, space, builder, elements, whole}}.reduce(); });
    };
    const Value exist = ~any(team.points.front().mask & ~team.points.back().mask);
    builder.branch(first & last & exist, interior, [&] { reduce(); });
  }

  /// Reductions that need none of each other's results share a pass.
  std::vector<std::vector<ValueId>> reductions_by_pass() const {
    std::vector<std::vector<ValueId>> passes;
    std::map<ValueId, std::size_t> known_after;  // So many passes.
    for (const ValueId member : group.members) {
      std::size_t& count = known_after[member];
      for (const ValueId operand : emission.graph[member].operands)
        count = std::max(count, known_after[operand]);
      if (!emission.graph[member].is<prim::Reduce>()) continue;
      if (count == passes.size()) passes.emplace_back();
      passes[count++].push_back(member);
    }
    return passes;
  }

  /// A reduction on its way, with a partial result for each of the team's points.
  struct Gathering {
    ValueId value;
    ValueId term;
    Fn fn;
    bool contracts;
    std::vector<Variable> partials = {};
  };

  Gathering start_gathering(ValueId value) const {
    const Node& node = emission.graph[value];
    const Fn fn = node.as<prim::Reduce>()->fn;
    const DType dtype = compute_type(node.type.dtype);
    const ValueId term = node.operands[0];
    Gathering gathering{value, term, fn,
                        fn == Fn::add && is_float(dtype) && emission.graph[term].is(Fn::mul) &&
                            !emission.fusion.storage[term]};
    const Value identity = builder.constant(Scalar::identity(fn, dtype), team.lanes);
    while (gathering.partials.size() < team.points.size())
      gathering.partials.push_back(builder.variable(identity));
    return gathering;
  }

  void reduction_pass(std::span<const ValueId> reductions, std::vector<Elements::Known>& known,
                      Kept& kept) const {
    std::vector<Gathering> all;
    Kept rooms;
    for (const ValueId value : reductions) {
      const ValueId term = all.emplace_back(start_gathering(value)).term;
      if (kept.contains(term) || rooms.contains(term)) continue;
      if (const auto room = all.back().contracts ? std::nullopt : room_for(term))
        rooms[term] = *room;
    }
    team.each([&](const Point& inner) {
      for (std::size_t i = 0; i < known.size(); ++i) {
        const Index index = space.index(team.points[i], &inner);
        const Value mask = team.points[i].mask & inner.mask;
        const Elements::Known given = recall(known[i], kept, i, inner);
        const auto get = [&](ValueId v) { return elements.get(v, index, mask, given); };
        for (const auto& [value, term, fn, contracts, partials] : all) {
          const Value before = partials[i].get();
          const Value first = get(contracts ? emission.graph[term].operands[0] : term);
          const Value after = contracts ? fma(first, get(emission.graph[term].operands[1]), before)
                                        : builder.map(fn, {before, first});
          partials[i].set(select(inner.mask, after, before));
          if (rooms.contains(term))
            builder.store(rooms.at(term), place_of(i, inner), builder.always(), first);
        }
      }
    });
    kept.merge(rooms);
    for (const Gathering& one : all) {
      for (std::size_t i = 0; i < known.size(); ++i)
        known[i][one.value] = team.combine(one.fn, one.partials[i].get());
    }
  }

  void cumulative() const {
    const Fn fn = anchor().as<prim::Cumulative>()->fn;
    const Value identity =
        builder.constant(Scalar::identity(fn, compute_type(anchor().type.dtype)));
    const Variable running =
        builder.variable(splat(identity, space.sweep.lanes_inner ? 1 : team.lanes));
    const Point& point = team.points[0];
    team.each([&](const Point& inner) {
      const Index index = space.index(point, &inner);
      const Value mask = point.mask & inner.mask;
      const Value term =
          select(inner.mask, elements.get(anchor().operands[0], index, mask), identity);
      const auto [prefix, total] = team.accumulate(fn, splat(term, team.lanes));
      const Value before = running.get();
      running.set(builder.map(fn, {before, total}));
      elements.write(group.outputs, index, mask, team.active,
                     {{group.anchor, builder.map(fn, {before, prefix})}});
    });
  }
};

class SweepEmitter : SweepWriter {
 public:
  explicit SweepEmitter(const SweepWriter& writer)
      : SweepWriter(writer), graph_(emission.graph), group_(group()) {}

  std::vector<EmittedKernel> run() const {
    const Node& anchor = graph_[group_.anchor];
    if (const auto* reduce = anchor.as<prim::Reduce>()) {
      Space space = space_of(anchor.operands[0], reduce->axes);
      if (auto stencil = emit_stencil(*this, space)) return {std::move(*stencil)};
      // Vectors along a very short axis are mostly empty, so they had better cross it.
      if (space.sweep.lanes_inner && !space.outer.empty() &&
          product(pick(space.shape, space.inner)).range().max <= 4) {
        space.sweep.lanes_inner = false;
      }
      space.sweep.overlapping = goes_through<prim::Windows>(emission, anchor.operands[0]);
      // Neighbours share loads only if the last axis of the window is the one that is unrolled.
      if (space.sweep.overlapping && !space.sweep.lanes_inner) std::ranges::sort(space.inner);
      if (emission.context.target.is_gpu() && !space.sweep.overlapping)
        space.sweep.overlap = kGpuOverlap;
      if (!emission.context.target.is_gpu() && space.sweep.lanes_inner && is_norm())
        space.sweep.overlap = 4;
      space.sweep.combines_floats = std::ranges::all_of(group_.members, [&](ValueId member) {
        const Node& node = graph_[member];
        return !node.is<prim::Reduce>() || compute_type(node.type.dtype) == DType::f32;
      });
      const bool splits = space.sweep.overlapping && !space.sweep.lanes_inner &&
                          !emission.context.target.is_gpu() && pads_only_windows();
      return {emit(space, splits ? &Body::reduce_windows : &Body::reduce)};
    }
    if (const auto* cumulative = anchor.as<prim::Cumulative>()) {
      Space space = space_of(group_.anchor, {cumulative->axis});
      space.sweep.ordered = true;
      if (space.shape[cumulative->axis].range().max <= 4) space = space.ordered();
      return {emit(space, &Body::cumulative)};
    }
    if (const auto* mix = anchor.as<prim::Mix>()) {
      return {write(space_of(group_.anchor, axis_range(0, mix->axes)).ordered(), write_mix)};
    }
    if (anchor.is<prim::Scatter>()) return emit_scatter(*this);
    if (const auto records = in_records()) return {emit(*records, &Body::map_records)};
    // A CPU's square had best span whole lines of the cache, and else one vector.
    const Target& target = emission.context.target;
    const int native = target.vector_bytes / 4;
    Space space =
        in_squares(space_of(group_.anchor), target.is_gpu() ? native : kernel::kLineBytes / 4);
    if (space.sweep.square == 0 && !target.is_gpu() && native < kernel::kLineBytes / 4)
      space = in_squares(space, native);
    if (space.sweep.square == 0) space.sweep.overlap = overlap_for(space);
    space.sweep.unpacks = anchor.is<prim::Stored>() && emission.packed[anchor.operands[0]];
    return {emit(space, &Body::map)};
  }

 private:
  struct Probe {
    std::vector<Dim> gathers;
    std::set<ValueId> computed;
    bool checks;
  };

  /// What it takes to compute the outputs with `lanes` from `index` on along the last of `axes`.
  Probe probe(const Shape& shape, std::span<const int> axes, Index index, int lanes) const {
    kernel::Builder builder(index_type);
    Elements elements(emission, builder, number);
    const Index along =
        unflatten(index[axes.back()] * lanes + builder.lane(lanes), pick(shape, axes));
    for (std::size_t i = 0; i < axes.size(); ++i) index[axes[i]] = along[i];
    for (std::size_t i = 0; portion != nullptr && i < index.size(); ++i)
      index[i] += portion->origin[i];
    for (const ValueId output : group_.outputs) elements.get(output, index, builder.always());
    return {elements.gathers(), elements.computed(), !elements.checks().empty()};
  }

  /// Whether a pass waits long for the ones before it.
  bool is_norm() const {
    return std::ranges::any_of(group_.members,
                               [&](ValueId member) { return graph_[member].is(Fn::sqrt); });
  }

  /// Very long chains overlap less, as their values would not stay in registers.
  int overlap_for(const Space& space) const {
    constexpr std::size_t kLong = 32;
    const auto wide = [&](ValueId value) { return byte_width(graph_[value].type.dtype) > 4; };
    if (space.outer.empty() || std::ranges::any_of(group_.outputs, wide)) return 1;
    const Probe found =
        probe(space.shape, std::span(space.outer).last(1), generic_index(space.shape), 2);
    const Target& target = emission.context.target;
    if (target.is_gpu()) return found.checks || found.computed.size() >= kLong ? 1 : kGpuOverlap;
    if (!found.gathers.empty()) return 1;
    if (found.computed.size() >= kLong) return 2;
    const auto slow = [&](ValueId value) { return is_slow(graph_[value]); };
    if (std::ranges::any_of(found.computed, slow)) return 4;
    // Only whole lines can be streamed. The result is typically a third of what moves.
    const std::int64_t bytes = 3 * graph_.guards().example(product(space.shape)) * 4;
    return kernel::streams(target, bytes) ? kernel::kLineBytes / target.vector_bytes : 1;
  }

  /// Where the last axes are very short, as for complex numbers or small matrices, and the work
  /// differs along them, a CPU's vectors had better cross them.
  std::optional<Space> in_records() const {
    const Target& target = emission.context.target;
    const int lanes = target.vector_bytes / 4;
    const Space whole = space_of(group_.anchor);
    const std::span<const int> axes = whole.outer;
    std::size_t count = 0;
    for (; count + 1 < axes.size(); ++count) {
      const Dim size = product(pick(whole.shape, axes.last(count + 1)));
      if (size.constant().value_or(kernel::kLongestRecord + 1) > kernel::kLongestRecord) break;
    }
    if (target.is_gpu() || count == 0 || whole.shape[axes.last(count + 1)[0]].range().max < lanes)
      return std::nullopt;
    const Probe merged =
        probe(whole.shape, axes.last(count + 1), generic_index(whole.shape), lanes);
    const auto joins = [&](ValueId value) { return graph_[value].is<prim::Concat>(); };
    if (merged.checks || (merged.gathers.empty() && std::ranges::none_of(merged.computed, joins)))
      return std::nullopt;
    return space_of(group_.anchor, {axes.end() - static_cast<int>(count), axes.end()}).ordered();
  }

  /// If every load that crosses memory runs along one other axis, pairs that axis with the last.
  Space in_squares(Space space, int side) const {
    const Target& target = emission.context.target;
    const auto fills = [&](int axis) {
      return space.shape[axis].range().min >= (target.is_gpu() ? 16 : side);
    };
    if (threads != 0 || space.outer.size() < 2 || !fills(space.outer.back())) return space;

    const auto gathers_at = [&](std::optional<int> stepped) {
      Index index = generic_index(space.shape);
      if (stepped) index[*stepped] += 1;
      const Probe found = probe(space.shape, std::span(space.outer).last(1), index, side);
      constexpr std::size_t kMostWork = 12;  // The body is repeated for each row of the square.
      return !found.checks && found.computed.size() <= kMostWork ? found.gathers
                                                                 : std::vector<Dim>();
    };
    const std::vector<Dim> here = gathers_at(std::nullopt);
    const auto partner = std::find_if(space.outer.begin(), space.outer.end() - 1, [&](int axis) {
      return !here.empty() && fills(axis) &&
             std::ranges::equal(gathers_at(axis), here,
                                [](const Dim& a, const Dim& b) { return a - b == 1; });
    });
    if (partner == space.outer.end() - 1) return space;
    space.sweep.square = side;
    std::rotate(partner, partner + 1, space.outer.end() - 1);
    return space;
  }

  /// Whether the group is one reduction, and all its padding lies beneath that and beneath nothing
  /// that reorders positions within an axis.
  bool pads_only_windows() const {
    std::set<std::pair<ValueId, bool>> seen;
    const std::function<bool(ValueId, bool)> fits = [&](ValueId value, bool may_pad) {
      const Node& node = graph_[value];
      const bool member = emission.fusion.membership[value].group == number;
      if ((!member && emission.fusion.storage[value]) || !seen.emplace(value, may_pad).second)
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

  EmittedKernel emit(Space space, void (Body::*work)() const) const {
    return write(std::move(space), [&](const Sweeping& sweeping) { (Body{sweeping}.*work)(); });
  }

  const Graph& graph_;
  const Group& group_;
};

}  // namespace

std::vector<EmittedKernel> emit_sweeps(const Emission& emission, int group, DType index_type,
                                       int threads) {
  const Node& anchor = emission.graph[emission.fusion.groups[group].anchor];
  if (anchor.is<prim::Sort>()) return emit_sort(emission, group, index_type);
  if (anchor.is<prim::Fourier>()) return {emit_fourier(emission, group, index_type)};
  return SweepEmitter({emission, group, index_type, threads}).run();
}

EmittedKernel emit_sweep(const Emission& emission, int number, const Portion& portion) {
  return SweepEmitter({emission, number, DType::i64, 0, &portion}).run().at(0);
}

}  // namespace treadle
