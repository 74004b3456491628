// Sweeps on a GPU: a team of threads takes one vector of outer points, and shares the inner space.

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "device/choices.h"
#include "schedules/sweep.h"
#include "tiles/thread_ops.h"

namespace treadle::kernel {
namespace {

/// A pass of no more steps is unrolled, so that later passes find its loads in registers.
constexpr std::int64_t kMostUnrolled = 8;

/// A window of no more taps is unrolled, so that all its loads are under way together.
constexpr int kMostWindow = 49;

struct Arrangement {
  int lanes = 1;
  int together = 1;  ///< Neighbouring outer points for each team.
  int repeats = 1;   ///< Items for each team, or along the inner axis a factor on unrolling.
  Shape items;       ///< The outer space, counted in what one team takes.
  int members = 1;   ///< Threads in a team.
  int teams = 1;     ///< Teams in a workgroup.
  int stride = 1;    ///< From one member's thread number to the next.
  int parts = 1;     ///< See `Kernel::parts`. A team has its `members` in each.
};

int power_of_two_above(std::int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most)));
}

/// Tuning may make teams that share their sums larger or smaller.
int choose_members(const Context& context, const Sweep& sweep, int usual, std::int64_t steps) {
  const int most = sweep.lanes_inner ? context.target.max_threads : context.target.max_threads / 4;
  std::vector<int> others;
  for (const int members : {usual * 2, usual / 2, usual * 4, usual / 4}) {
    if (members >= 1 && members <= power_of_two_above(steps, most)) others.push_back(members);
  }
  const std::string work =
      cat("threads for each of ", context.guards.example(sweep.outer),
          sweep.lanes_inner ? " along " : " across ", context.guards.example(sweep.inner));
  return choose(context.target, work, usual, others);
}

/// Spreads each team over several cores, if a few long sums would leave most of them idle.
void add_parts(Arrangement& plan, const Sweep& sweep, std::int64_t items, std::int64_t steps,
               const Target& target) {
  constexpr std::int64_t kMostParts = 8;
  const auto groups = [&] {
    return ceil_div(items, plan.teams * (sweep.lanes_inner ? 1 : plan.repeats)).value();
  };
  // With less, a core is done in the time that it would take to meet the others.
  const bool is_long = sweep.lanes_inner ? steps * plan.lanes >= 1 << 14 : steps >= 2048;
  if (target.matrix != Target::Matrix::quad || !sweep.combines_floats || !is_long ||
      plan.members < target.subgroup || groups() > target.cores) {
    return;
  }
  // Teams side by side read more of each line of the cache.
  while (!sweep.lanes_inner && groups() * kMostParts > target.cores) {
    plan.members /= 2;
    plan.stride = plan.teams *= 2;
  }
  plan.parts = static_cast<int>(
      std::bit_floor<std::uint64_t>(std::min(target.cores / groups(), kMostParts)));
}

Arrangement arrange(const Context& context, const Sweep& sweep) {
  const Target& target = context.target;
  const auto example = [&](const Shape& shape) { return context.guards.example(product(shape)); };
  const std::int64_t enough = std::int64_t{target.cores} * 512;  // Threads to fill the device.

  Arrangement plan{.items = sweep.outer};
  if (const Shape& axes = sweep.lanes_inner ? sweep.inner : sweep.outer; !axes.empty()) {
    const bool small =
        example(sweep.outer) * (sweep.lanes_inner ? example(sweep.inner) : 1) < 4 * enough;
    int widest = small ? 4 : std::min(target.vector_bytes / sweep.element_bytes, 8);
    if (sweep.scalar) widest = 1;
    if (sweep.square != 0)
      widest = static_cast<int>(std::gcd<std::int64_t>(axes.end()[-2].divisor(), sweep.square));
    plan.lanes = static_cast<int>(std::gcd<std::int64_t>(axes.back().divisor(), widest));
    if (!sweep.lanes_inner) plan.items.back() = axes.back() / plan.lanes;
    // An odd size leaves narrow loads, of which more must be under way to keep memory busy.
    if (!small)
      plan.repeats = std::clamp(sweep.unpacks ? widest : widest / plan.lanes, 1, sweep.overlap);
  }
  plan.together =
      sweep.square != 0 ? plan.lanes : neighbours(sweep, example(plan.items) >= 4 * enough ? 4 : 1);
  if (plan.together > 1) plan.items.end()[-2] = ceil_div(plan.items.end()[-2], plan.together);

  const std::int64_t items = example(plan.items);
  const std::int64_t steps = example(sweep.inner) / (sweep.lanes_inner ? plan.lanes : 1);
  if (sweep.lanes_inner) {
    const std::int64_t each = items * target.subgroup >= enough ? kMostUnrolled * plan.repeats : 2;
    plan.members = std::max(power_of_two_above(steps, target.subgroup),
                            power_of_two_above(ceil_div(steps, each).value(), target.max_threads));
    plan.members = sweep.ordered ? std::min(plan.members, target.subgroup)
                                 : choose_members(context, sweep, plan.members, steps);
    plan.teams = std::max(128 / plan.members, 1);
  } else {
    const bool shares = !sweep.ordered && !sweep.overlapping;
    const std::int64_t wanted = enough * plan.repeats / items;
    const int most = std::min(target.max_threads / 2, 256);  // There are two teams at least.
    const int members = power_of_two_above(std::min(wanted, steps / 4), most);
    if (shares) plan.members = choose_members(context, sweep, members, steps);
    plan.teams = plan.members == 1 ? 128 : std::max(256 / plan.members, 2);
    plan.stride = plan.teams;
  }
  add_parts(plan, sweep, items, steps, target);
  return plan;
}

/// Teams are as small as can be while they still read whole sectors and leave no thread idle.
Arrangement arrange_in_one(const Sweep& sweep) {
  Arrangement plan{.items = sweep.outer};
  if (const Shape& axes = sweep.lanes_inner ? sweep.inner : sweep.outer; !axes.empty()) {
    const std::int64_t size = (product(sweep.outer) * product(sweep.inner)).value();
    const int widest = size > std::int64_t{4} * sweep.threads ? 8 : 4;
    plan.lanes = static_cast<int>(std::gcd(axes.back().divisor(), widest));
    if (!sweep.lanes_inner) plan.items.back() = axes.back() / plan.lanes;
  }
  const std::int64_t steps = product(sweep.inner).value() / (sweep.lanes_inner ? plan.lanes : 1);
  const std::int64_t spare = sweep.threads / product(plan.items).value();
  plan.members = std::min(power_of_two_above(steps, sweep.threads),
                          static_cast<int>(std::bit_floor<std::uint64_t>(
                              std::max<std::int64_t>(spare, sweep.lanes_inner ? 2 : 1))));
  plan.teams = sweep.threads / plan.members;
  plan.stride = sweep.lanes_inner ? 1 : plan.teams;
  return plan;
}

/// Combines across a team: by shuffles inside a subgroup, then through workgroup memory.
Value combine(const Context& context, const Arrangement& plan, const Dim& team, const Dim& member,
              Fn fn, Value value) {
  Builder& builder = context.builder;
  int joined = 1;
  for (; joined < plan.members && joined * plan.stride < context.target.subgroup; joined *= 2) {
    value = builder.map(fn, {value, builder.shuffle_xor(value, joined * plan.stride)});
  }
  const int parts = plan.members / joined;
  if (parts == 1) return value;

  const int lanes = value.lanes();
  const MemoryRef memory =
      builder.workgroup_memory(value.dtype(), std::int64_t{parts} * plan.teams * lanes);
  const auto slot = [&](const Dim& part) {
    return (part * plan.teams + team) * lanes + builder.lane(lanes);
  };
  builder.store(memory, slot(member / joined), builder.less(member % joined, 1), value);
  builder.barrier();
  value = builder.load(memory, slot(0), builder.always());
  for (int part = 1; part < parts; ++part) {
    value = builder.map(fn, {value, builder.load(memory, slot(part), builder.always())});
  }
  return value;
}

/// Combines what a team has in each part, in the same order in all.
Value across_parts(Builder& builder, const Arrangement& plan, const Dim& team, const Dim& member,
                   Fn fn, Value value) {
  constexpr int kLoaded = 4;  // What `load_part` gives.
  const int lanes = value.lanes();
  const int pitch = std::max(lanes, kLoaded);
  const MemoryRef memory = builder.workgroup_memory(DType::f32, std::int64_t{plan.teams} * pitch);
  builder.store(memory, team * pitch + builder.lane(lanes), builder.less(member, 1), value);
  order(builder, Op::parts_barrier, 1);
  std::vector<int> picks(lanes);
  std::iota(picks.begin(), picks.end(), 0);
  for (int part = 0; part < plan.parts; ++part) {
    std::vector<Value> pieces;
    for (int first = 0; first < lanes; first += kLoaded)
      pieces.push_back(load_part(address(builder, memory, team * pitch + first), part));
    const Value share = permute(pieces, picks);
    value = part == 0 ? share : builder.map(fn, {value, share});
  }
  return value;
}

/// Each exchange doubles the members that a total covers.
Accumulated accumulate(Builder& builder, int members, const Dim& member, Fn fn, Value terms) {
  auto [prefix, total] = accumulate_lanes(fn, terms);
  Value before = builder.constant(Scalar::identity(fn, terms.dtype()));
  for (int distance = 1; distance < members; distance *= 2) {
    const Value other = builder.shuffle_xor(total, distance);
    before =
        select(builder.less(member / distance % 2, 1), before, builder.map(fn, {other, before}));
    total = builder.map(fn, {total, other});
  }
  return {builder.map(fn, {before, prefix}), total};
}

/// Gives each workgroup a block of the last two axes, so that what it reads along the one and what
/// it writes along the other both fill lines of the cache.
Point in_blocks(Builder& builder, const Arrangement& plan, Value& active) {
  const int width = plan.lanes > 1 ? 8 : 16;
  const std::array<int, 2> block{plan.teams / width, width};
  Shape blocks = plan.items;
  for (const int i : {0, 1}) blocks.end()[i - 2] = ceil_div(blocks.end()[i - 2], block.at(i));
  Index index = coordinates(builder, builder.workgroups(product(blocks), plan.teams), blocks);
  const Index within = coordinates(builder, builder.thread(), {block[0], block[1]});
  active = builder.always();
  for (const int i : {0, 1}) {
    const Dim& size = plan.items.end()[i - 2];
    Dim& position = index.end()[i - 2];
    position = position * block.at(i) + within[i];
    active = active & builder.less(position, size);
    position = builder.min(position, size - 1);
  }
  return {index, builder.always()};
}

void shared_pass(Builder& builder, const Sweep& sweep, const Arrangement& plan, const Dim& member,
                 const Team::Visit& visit) {
  const int lanes = sweep.lanes_inner ? plan.lanes : 1;
  Shape shape = sweep.inner;
  shape.back() = shape.back() / lanes;
  const Dim count = product(shape);
  const int members = plan.members * plan.parts;
  const auto step = [&](const Dim& number) {
    const Dim position = number * members + member;
    Point point{unflatten(position, shape), builder.less(position, count)};
    point.index.back() = point.index.back() * lanes + builder.lane(lanes);
    visit(point);
  };
  const Dim steps = ceil_div(count, members);
  const std::int64_t most = kMostUnrolled * (sweep.lanes_inner ? plan.repeats : 1);
  if (steps.constant().value_or(most + 1) > most) {
    builder.loop(steps, step, kMostUnrolled);
    return;
  }
  for (std::int64_t number = 0; number < steps.value(); ++number) step(number);
}

/// Where a thread stands.
struct Post {
  std::vector<Point> points;
  Value active;
  Dim number;  ///< Its team's, in the workgroup.
  Dim member;
};

/// The items of a workgroup.
int taken_by(const Sweep& sweep, const Arrangement& plan) {
  return plan.teams * (sweep.lanes_inner ? 1 : plan.repeats);
}

/// Teams past the end repeat the last item and store nothing, so that loads need no mask.
Post post_in(Builder& builder, const Sweep& sweep, const Arrangement& plan, const Dim& group) {
  const Dim count = product(plan.items);
  const int taken = taken_by(sweep, plan);
  const Index place = coordinates(
      builder, builder.thread(),
      sweep.lanes_inner ? Shape{plan.teams, plan.members} : Shape{plan.members, plan.teams});
  Post post{.number = place[sweep.lanes_inner ? 0 : 1], .member = place[sweep.lanes_inner ? 1 : 0]};
  post.active = builder.less(group * taken + post.number, count);
  for (int first = 0; first < taken; first += plan.teams) {
    const Dim item = group * taken + first + post.number;
    post.points.push_back({coordinates(builder, builder.min(item, count - 1), plan.items),
                           first == 0 ? builder.always() : builder.less(item, count)});
  }
  return post;
}

void work_at(const Context& context, const Sweep& sweep, const Arrangement& plan, Post post,
             const TeamWork& work) {
  Builder& builder = context.builder;
  auto& [points, active, number, member] = post;
  for (Point& point : points) {
    if (!sweep.lanes_inner && !point.index.empty())
      point.index.back() = point.index.back() * plan.lanes + builder.lane(plan.lanes);
  }
  if (plan.together > 1) points = neighbouring_points(builder, sweep, points[0], plan.together);

  const Dim rank = own_part(builder, plan.parts) * plan.members + member;
  Team team{std::move(points), plan.lanes};
  team.active = active;
  team.leader = team.active & builder.less(rank, 1);
  team.combine = [&](Fn fn, Value partial) {
    if (sweep.lanes_inner) partial = reduce_lanes(fn, partial);
    partial = combine(context, plan, number, member, fn, partial);
    return plan.parts > 1 ? across_parts(builder, plan, number, member, fn, partial) : partial;
  };
  team.accumulate = [&](Fn fn, Value terms) {
    return sweep.lanes_inner ? accumulate(builder, plan.members, member, fn, terms)
                             : Accumulated{terms, terms};
  };
  team.each = [&](const Team::Visit& visit) {
    if (sweep.lanes_inner || plan.members > 1) {
      shared_pass(builder, sweep, plan, rank, visit);
    } else {
      each_index(
          builder, sweep.inner, [&](const Index& index) { visit({index, builder.always()}); }, {},
          kMostWindow);
    }
  };
  work(team);
  // No part may end while another still reads its memory.
  if (plan.parts > 1) order(builder, Op::parts_barrier, 1);
}

}  // namespace

void sweep_with_threads(const Context& context, const Sweep& sweep, const TeamWork& work) {
  Builder& builder = context.builder;
  const Arrangement plan = sweep.threads != 0 ? arrange_in_one(sweep) : arrange(context, sweep);
  if (sweep.square != 0) {
    Post post;
    post.points = {in_blocks(builder, plan, post.active)};
    return work_at(context, sweep, plan, post, work);
  }
  const Dim groups = ceil_div(product(plan.items), taken_by(sweep, plan));
  const auto take = [&](const Dim& group) {
    work_at(context, sweep, plan, post_in(builder, sweep, plan, group), work);
  };
  builder.arrange(plan.parts, 0);
  if (sweep.threads == 0) return take(builder.workgroups(groups, plan.teams * plan.members));
  builder.workgroups(1, sweep.threads);
  // Only teams within a subgroup take several turns, so none shares memory with the one before.
  if (groups.value() > kMostUnrolled) return builder.loop(groups, take);
  for (std::int64_t group = 0; group < groups.value(); ++group) take(group);
}

}  // namespace treadle::kernel
