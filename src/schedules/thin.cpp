#include "schedules/thin.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace treadle::kernel {
namespace {

/// With more steps for each thread, there is a loop.
constexpr std::int64_t kMostThinRounds = 16;

/// A team shares the depth of some items, so that its threads read consecutive weights.
struct ThinPlan {
  int threads;
  int members;
  int teams;  ///< Threads that make up no whole team are idle.
  int items;  ///< For each team.

  /// How many members can add up their sums by shuffles.
  int width(const Target& target) const { return std::gcd(members, target.subgroup); }
};

/// The plan whose busiest core has the fewest instructions. A small matrix is in registers by the
/// time that its rows are ready, so those are all that is left to wait for.
ThinPlan plan_thin(const Context& context, const ThinProducts& products, const Dim& bands) {
  // The weights that a thread holds. With more, fewer workgroups fit beside the kernel before.
  constexpr std::int64_t kHeldBytes = 144;
  constexpr int kMostItems = 8;
  // With smaller teams there would be more sums than a workgroup's memory may hold.
  constexpr int kSmallestTeam = 8;
  const Target& target = context.target;
  const auto threads =
      static_cast<int>(std::bit_floor<unsigned>(std::min(products.threads, target.max_threads)));
  const std::int64_t items = context.guards.example(bands * products.items);
  const auto rounds = [&](const ThinPlan& plan) {
    return ceil_div(products.steps, plan.members).value();
  };
  const auto cost = [&](const ThinPlan& plan) {
    const int parts = plan.members / plan.width(target);
    const std::int64_t instructions =
        120 + rounds(plan) * (12 + plan.items * products.step_bytes) + 6 * plan.items + parts;
    const std::int64_t workgroups = ceil_div(ceil_div(items, plan.teams), plan.items).value();
    // The cores are shared with the kernels before and beside this one.
    return (round_up(workgroups, target.cores).value() + workgroups) * instructions;
  };
  ThinPlan best{threads, threads, 1, 1};
  for (int members = kSmallestTeam; members <= threads; members += kSmallestTeam) {
    for (ThinPlan plan{threads, members, threads / members, 1}; plan.items <= kMostItems;
         ++plan.items) {
      if (rounds(plan) * products.step_bytes * plan.items > kHeldBytes) break;
      if (cost(plan) < cost(best)) best = plan;
    }
  }
  return best;
}

/// How many rows a thread takes.
std::int64_t rows_together(const Context& context, const ThinProducts& products) {
  if (products.spreads || !context.guards.less(1, products.rows)) return 1;
  return std::min<std::int64_t>(products.rows.range().max, kThinRows);
}

/// The same where sums are spread. Each band adds them up anew, so the bands just fill the device.
std::int64_t rows_spread(const Context& context, const Dim& workgroups) {
  constexpr std::int64_t kMost = 8;
  return std::min(ceil_div(context.guards.example(workgroups), context.target.cores).value(),
                  kMost);
}

/// This member's share of each sum of each of `items`.
std::vector<Value> add_terms(Builder& builder, std::span<const ThinSum> sums, const Index& items,
                             const Dim& member, int members) {
  const auto term = [&](const ThinSum& sum, const Dim& item, const Dim& round) {
    const Dim step = round * members + member;
    const Value value = sum.term(item, builder.min(step, sum.steps - 1));
    return select(builder.less(step, sum.steps), value, value.like(0));
  };
  std::vector<Value> shares;
  for (const Dim& item : items) {
    for (const ThinSum& sum : sums) shares.push_back(term(sum, item, 0));
  }
  // Sums of one length take their rounds together, and so load the same rows once.
  for (auto first = sums.begin(); first != sums.end(); ++first) {
    if (std::ranges::find(sums, first->steps, &ThinSum::steps) != first) continue;
    const auto add_round = [&](const Dim& round) {
      for (std::size_t i = 0; i < shares.size(); ++i) {
        const ThinSum& sum = sums[i % sums.size()];
        if (sum.steps != first->steps) continue;
        shares[i] = shares[i] + term(sum, items[i / sums.size()], round);
      }
    };
    const Dim rounds = ceil_div(first->steps, members);
    if (rounds.constant().value_or(kMostThinRounds + 1) <= kMostThinRounds) {
      for (std::int64_t round = 1; round < rounds.value(); ++round) add_round(round);
      continue;
    }
    std::vector<Variable> carried;
    carried.reserve(shares.size());
    for (const Value share : shares) carried.push_back(builder.variable(share));
    const auto carry = [&](const Dim& round) {
      std::ranges::transform(carried, shares.begin(), &Variable::get);
      add_round(round + 1);
      for (std::size_t i = 0; i < shares.size(); ++i) carried[i].set(shares[i]);
    };
    builder.loop(rounds - 1, carry, /*unroll=*/4);
    std::ranges::transform(carried, shares.begin(), &Variable::get);
  }
  return shares;
}

/// Adds up each of `shares` across `width` neighbouring threads. At every exchange a thread keeps
/// only half of them, so result `i` is sum `i * width + member % width`.
std::vector<Value> add_across(Builder& builder, std::vector<Value> shares, const Dim& member,
                              int width) {
  for (int distance = 1; distance < width; distance *= 2) {
    const Value lower = builder.less(member / distance % 2, 1);
    std::vector<Value> kept;
    for (std::size_t i = 0; i < shares.size(); i += 2) {
      const Value even = shares[i];
      const Value odd = shares[std::min(i + 1, shares.size() - 1)];
      const Value sent = builder.shuffle_xor(select(lower, odd, even), distance);
      kept.push_back(select(lower, even, odd) + sent);
    }
    shares = std::move(kept);
  }
  return shares;
}

}  // namespace

// Items past the end repeat the last, so that loads need no mask.
void schedule(const Context& context, const ThinProducts& products) {
  Builder& builder = context.builder;
  std::int64_t together = rows_together(context, products);
  const ThinPlan plan =
      plan_thin(context, products, products.spreads ? 1 : ceil_div(products.rows, together));
  const int taken = plan.teams * plan.items;
  const Dim blocks = ceil_div(products.items, taken);
  const int writers = products.spreads ? plan.threads / taken : 1;  // For each item.
  if (products.spreads) together = rows_spread(context, blocks * ceil_div(products.rows, writers));
  const Shape grid{blocks, ceil_div(products.rows, together * writers)};
  const Index at = coordinates(builder, builder.workgroups(product(grid), plan.threads), grid);
  const Index seat =
      coordinates(builder, builder.thread(), {ceil_div(plan.threads, plan.members), plan.members});
  const Dim& member = seat[1];
  const auto item = [&](const Dim& number) {
    const Value value = builder.value(builder.min(at[0] * taken + number, products.items - 1));
    return builder.name(value, {0, products.items.range().max - 1});
  };

  const Dim own = builder.thread() % taken;
  std::vector<ThinProducts::Row> rows;
  for (std::int64_t i = 0; i < together; ++i) {
    const Dim row = (at[1] * together + i) * writers + builder.thread() / taken % writers;
    const Value clamped = builder.value(builder.min(row, products.rows - 1));
    rows.push_back({builder.name(clamped, {0, products.rows.range().max - 1}),
                    builder.less(row, products.rows)});
  }
  const std::vector<ThinSum> sums = products.ask(rows, item(own));
  Index items;
  for (int i = 0; i < plan.items; ++i) items.push_back(item(seat[0] * plan.items + i));
  const int width = plan.width(context.target);
  const std::vector<Value> shares =
      add_across(builder, add_terms(builder, sums, items, member, plan.members), member, width);

  const int parts = plan.members / width;
  const std::int64_t count = plan.items * std::ssize(sums);
  const MemoryRef memory = builder.workgroup_memory(shares[0].dtype(), plan.teams * count * parts);
  for (std::int64_t i = 0; i < std::ssize(shares); ++i) {
    const Dim number = i * width + member % width;
    builder.store(memory, (seat[0] * count + number) * parts + member / width,
                  builder.less(number, count) & builder.less(seat[0], plan.teams), shares[i]);
  }
  builder.barrier();
  const Value writes = builder.less(builder.thread(), taken * writers);
  builder.branch(writes & builder.less(at[0] * taken + own, products.items), [&] {
    std::vector<Value> totals;
    for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
      const int lanes = std::gcd(parts, 4);
      const Dim first = (own * std::ssize(sums) + i) * parts + builder.lane(lanes);
      Value total = builder.load(memory, first, builder.always());
      for (int part = lanes; part < parts; part += lanes)
        total = total + builder.load(memory, first + part, builder.always());
      totals.push_back(reduce_lanes(Fn::add, total));
    }
    products.write(totals);
  });
}

}  // namespace treadle::kernel
