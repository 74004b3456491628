// Sweeps on a CPU: a workgroup is a run of rows, and a row is a loop over vectors.

#include <algorithm>
#include <bit>

#include "schedules/prefetch.h"
#include "schedules/sweep.h"
#include "tiles/vector_loop.h"

namespace treadle::kernel {
namespace {

/// Elements in one workgroup: enough to hide the cost of handing it out, and few enough to share.
constexpr std::int64_t kGrain = 8192;

int choose_lanes(const Target& target, const Sweep& sweep) {
  const Shape& axes = sweep.lanes_inner ? sweep.inner : sweep.outer;
  if (axes.empty()) return 1;
  const std::int64_t native = target.vector_bytes / 4;
  const Range length = axes.back().range();
  if (sweep.square != 0) return sweep.square;
  // Several registers of partial results hide the latency of a reduction, and read longer runs.
  const bool reduces = !sweep.inner.empty() && !sweep.overlapping && !sweep.stateless &&
                       (!sweep.ordered || (sweep.inner.size() == 1 && !sweep.lanes_inner &&
                                           sweep.inner[0].range().max > 16));
  std::int64_t lanes = reduces && length.min >= 16 * native ? 4 * native : native;
  if (sweep.overlap > 1 && length.min >= 16 * native) lanes = sweep.overlap * native;
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::min(lanes, length.max))));
}

/// Shares the indices of `shape`, each worth `elements`, among workgroups.
void share(const Context& context, const Shape& shape, const Dim& elements,
           const std::function<void(const Index&)>& visit) {
  Builder& builder = context.builder;
  const Dim count = product(shape);
  Dim run = ceil_div(kGrain, elements);
  // A few workgroups must go evenly to the cores.
  const int cores = context.target.cores;
  if (const auto few = ceil_div(count, run).constant(); few > 1 && few < 8 * cores)
    run = ceil_div(count, round_up(few.value(), cores));
  const Dim first = builder.workgroups(ceil_div(count, run)) * run;
  builder.loop(builder.min(count - first, run),
               [&](const Dim& step) { visit(coordinates(builder, first + step, shape)); });
}

/// Rows that are too short to give `overlap` registers make up for that by their number.
void share_rows(const Context& context, const Sweep& sweep, Team team, const TeamWork& work) {
  Builder& builder = context.builder;
  const int registers = std::max(team.lanes * 4 / context.target.vector_bytes, 1);
  const int together = sweep.lanes_inner ? std::max(sweep.overlap / registers, 1) : 1;
  const Dim rows = product(sweep.outer);
  const auto take = [&](const Dim& first, int count) {
    team.points.clear();
    for (int i = 0; i < count; ++i)
      team.points.push_back({coordinates(builder, first + i, sweep.outer), builder.always()});
    work(team);
  };
  share(context, {ceil_div(rows, together)}, product(sweep.inner) * together, [&](const Index& at) {
    const Dim first = at[0] * together;
    builder.branch(
        rows % together == 0 ? builder.always() : builder.less(at[0], rows / together),
        [&] { take(first, together); },
        [&] { builder.loop(rows % together, [&](const Dim& i) { take(first + i, 1); }); });
  });
}

/// The last square overlaps the one before it, so that none needs a mask.
std::vector<Point> square_points(Builder& builder, const Sweep& sweep, const Point& first,
                                 int side) {
  std::vector<Point> points(side, first);
  const std::size_t axis = sweep.outer.size() - 2;
  const Dim start = builder.min(first.index[axis] * side, sweep.outer[axis] - side);
  for (int i = 0; i < side; ++i) points[i].index[axis] = start + i;
  return points;
}

}  // namespace

void sweep_with_vectors(const Context& context, const Sweep& sweep, const TeamWork& work) {
  Builder& builder = context.builder;
  Team team{.lanes = choose_lanes(context.target, sweep),
            .active = builder.always(),
            .leader = builder.always()};
  team.combine = [&](Fn fn, Value partial) {
    return sweep.lanes_inner ? reduce_lanes(fn, partial) : partial;
  };
  team.accumulate = [&](Fn fn, Value terms) {
    return sweep.lanes_inner ? accumulate_lanes(fn, terms) : Accumulated{terms, terms};
  };
  team.each = [&](const Team::Visit& visit) {
    const std::span<const Dim> inner = sweep.inner;
    if (!sweep.lanes_inner) {
      const int steps =
          inner.empty() || sweep.overlapping || sweep.stateless || inner.back().range().max < 64
              ? 0
              : 8;
      each_index(builder, inner, [&](const Index& index) {
        prefetching(builder, steps > 0 ? index.back() : 0, steps,
                    [&] { visit({index, builder.always()}); });
      });
      return;
    }
    each_index(builder, inner.first(inner.size() - 1), [&](const Index& prefix) {
      vector_loop(builder, inner.back(), team.lanes, [&](const Dim& position, Value mask) {
        Point point{prefix, mask};
        point.index.push_back(position);
        visit(point);
      });
    });
  };

  if (sweep.lanes_inner || sweep.outer.empty()) return share_rows(context, sweep, team, work);

  // A long last axis is cut into segments, so that there is something to share.
  const int together =
      sweep.square != 0 ? team.lanes : neighbours(sweep, context.target.vector_registers / 4);
  const Dim& length = sweep.outer.back();
  const std::int64_t terms = context.guards.example(product(sweep.inner));
  std::int64_t wanted = sweep.overlapping ? kGrain : kGrain * 4 / (terms * together);
  if (sweep.stateless) {  // Each core should have a piece, and no piece should share a line.
    const std::int64_t pieces =
        ceil_div(context.target.cores,
                 context.guards.example(product(sweep.outer)) / context.guards.example(length))
            .value();
    wanted = std::max(
        wanted, round_up(ceil_div(context.guards.example(length), pieces), kLineBytes).value());
  }
  const std::int64_t segment = round_up(std::max<std::int64_t>(wanted, 1), team.lanes).value();
  const bool whole = length.range().max <= segment;
  Shape rows = sweep.outer;
  rows.back() = whole ? 1 : ceil_div(length, segment);
  if (together > 1) rows.end()[-2] = ceil_div(rows.end()[-2], together);
  const std::int64_t row_length = std::min(context.guards.example(length), segment);

  share(context, rows, row_length * terms * together, [&](const Index& row) {
    const Dim start = row.back() * segment;
    const Dim count = whole ? length : builder.min(length - start, segment);
    const auto along_row = [&](Team own) {
      vector_loop(builder, count, own.lanes, [&](const Dim& position, Value mask) {
        Point first{row, mask};
        first.index.back() = start + position;
        own.points = sweep.square != 0 ? square_points(builder, sweep, first, together)
                                       : neighbouring_points(builder, sweep, first, together);
        const bool strides = sweep.square != 0 && mask.is_true() && length.range().max >= 256;
        prefetching(builder, position, strides ? 1 : 0, [&] { work(own); });
      });
    };
    if (!sweep.stateless) return along_row(team);
    team.each([&](const Point& inner) {
      Team step = team;
      step.each = [&](const Team::Visit& visit) { visit(inner); };
      along_row(step);
    });
  });
}

}  // namespace treadle::kernel
