// Seeded property tests of the parts that need no device.

#include <gtest/gtest.h>

#include <algorithm>

#include "base/guards.h"
#include "base/text.h"
#include "random.h"
#include "runtime/planner.h"
#include "treadle/error.h"

namespace treadle::test {
namespace {

constexpr std::array<Range, 3> kRanges{{{1, 6}, {0, 9}, {-4, 3}}};
constexpr std::array kSymbols{"a", "b", "c"};

std::vector<Bindings> every_binding() {
  std::vector<Bindings> all{{}};
  for (std::size_t i = 0; i < kSymbols.size(); ++i) {
    std::vector<Bindings> longer;
    for (Bindings bindings : all) {
      for (std::int64_t value = kRanges.at(i).min; value <= kRanges.at(i).max; ++value) {
        bindings[kSymbols.at(i)] = value;
        longer.push_back(bindings);
      }
    }
    all = std::move(longer);
  }
  return all;
}
const std::vector<Bindings> kBindings = every_binding();

/// A Dim beside its value under each binding, worked out with plain integers.
struct Expression {
  Dim dim;
  std::vector<std::int64_t> values;
};

Expression leaf(Dim dim) {
  Expression result{std::move(dim), {}};
  for (const Bindings& bindings : kBindings) result.values.push_back(result.dim.evaluate(bindings));
  return result;
}

Dim symbol(int number) { return Dim::symbol(kSymbols.at(number), kRanges.at(number)); }

template <class Symbolic, class Plain>
Expression combine(Expression a, const Expression& b, Symbolic symbolic, Plain plain) {
  a.dim = symbolic(a.dim, b.dim);
  std::ranges::transform(a.values, b.values, a.values.begin(), plain);
  return a;
}

Expression random_expression(Random& random, int depth) {
  if (depth == 0)
    return leaf(random.one_in(3) ? random.between(-8, 8) : symbol(random.between(0, 2)));
  const Expression a = random_expression(random, depth - 1);
  const int operation = random.between(0, 4);
  if (operation < 3) {
    const Expression b = random_expression(random, random.between(0, depth - 1));
    if (operation == 0) return combine(a, b, std::plus(), std::plus());
    if (operation == 1) return combine(a, b, std::minus(), std::minus());
    return combine(a, b, std::multiplies(), std::multiplies());
  }
  const Dim scale = random.between(1, 8);
  const Expression b =
      leaf(scale * random.pick(std::array<Dim, 4>{1, 1, symbol(0), symbol(1) + 1}));
  const auto modulo = [](std::int64_t x, std::int64_t y) { return (x % y + y) % y; };
  if (operation == 3) return combine(a, b, std::modulus(), modulo);
  return combine(a, b, std::divides(),
                 [&](std::int64_t x, std::int64_t y) { return (x - modulo(x, y)) / y; });
}

TEST(Dim, AgreesWithIntegers) {
  for (int seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    const auto [dim, values] = random_expression(random, 1 + seed % 4);
    SCOPED_TRACE(cat("seed ", seed, ": ", dim));
    const Range range = dim.range();
    const std::int64_t divisor = dim.divisor();
    for (std::size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(dim.evaluate(kBindings[i]), values[i]);
      ASSERT_LE(range.min, values[i]);
      ASSERT_GE(range.max, values[i]);
      ASSERT_EQ(divisor == 0 ? values[i] : values[i] % divisor, 0);
    }
    const std::size_t some = random.bits() % values.size();
    const Dim substituted =
        dim.substitute([&](const Dim::Atom& atom) { return Dim(kBindings[some].at(atom.name)); });
    ASSERT_EQ(substituted.constant(), values[some]);
  }
}

TEST(Dim, AnIndexSplitIntoAxesCollapsesAgain) {
  const Shape shape{symbol(0), 3, Dim::symbol("n"), 8};
  const Dim position = Dim::symbol("i", {0, 1000});
  EXPECT_TRUE(flatten(unflatten(position, shape), shape) == position);
}

TEST(Dim, OverflowIsAnError) {
  const Dim big = std::int64_t{1} << 62;
  EXPECT_THROW(big + big, Error);
  EXPECT_THROW(big * symbol(0) * 4, Error);
  EXPECT_THROW((big * symbol(0)).evaluate({{"a", 2}}), Error);
}

TEST(Guards, AnswersStayTrueWhereverTheGuardsHold) {
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const Expression a = random_expression(random, 2);
    const Expression b = random_expression(random, 1);
    const Bindings example = random.pick(kBindings);
    Guards guards(example);
    const bool ordering = seed % 2 == 0;
    const bool answer = ordering ? guards.less(a.dim, b.dim) : guards.equal(a.dim, b.dim);
    ASSERT_TRUE(guards.hold(example));
    for (std::size_t i = 0; i < kBindings.size(); ++i) {
      if (!guards.hold(kBindings[i])) continue;
      ASSERT_EQ(ordering ? a.values[i] < b.values[i] : a.values[i] == b.values[i], answer)
          << "seed " << seed;
    }
  }
}

std::vector<Lifetime> random_lifetimes(Random& random) {
  std::vector<Lifetime> buffers(random.between(0, 60));
  for (Lifetime& buffer : buffers) {
    buffer.bytes = random.between(0, random.one_in(3) ? 100000 : 700);
    buffer.first = random.between(0, 30);
    buffer.last = buffer.first + random.between(0, random.one_in(5) ? 30 : 2);
  }
  return buffers;
}

TEST(Planner, NoTwoLiveValuesOverlap) {
  constexpr int kAlignment = 64;
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(cat("seed ", seed));
    Random random(seed);
    const std::vector<Lifetime> buffers = random_lifetimes(random);
    const ArenaPlan plan = plan_arena(buffers, kAlignment);
    ASSERT_EQ(plan.offsets.size(), buffers.size());
    std::int64_t most_alive = 0;
    for (int step = 0; step <= 60; ++step) {
      std::vector<std::pair<std::int64_t, std::int64_t>> live;
      for (std::size_t i = 0; i < buffers.size(); ++i) {
        const auto [bytes, first, last] = buffers[i];
        if (bytes > 0 && first <= step && step <= last) live.emplace_back(plan.offsets[i], bytes);
      }
      std::ranges::sort(live);
      std::int64_t end = 0;
      std::int64_t alive = 0;
      for (const auto& [offset, bytes] : live) {
        ASSERT_GE(offset, end);
        ASSERT_EQ(offset % kAlignment, 0);
        end = offset + bytes;
        alive += round_up(bytes, kAlignment).value();
      }
      ASSERT_LE(end, plan.bytes);
      most_alive = std::max(most_alive, alive);
    }
    ASSERT_EQ(plan.most_alive, most_alive);
  }
}

TEST(Planner, ResidualBlocksLeaveLittleUnused) {
  // Each of their two convolutions goes through two larger values, as Winograd's method does.
  for (const auto& [image, before, after] :
       {std::array<std::int64_t, 3>{8192, 18468, 18468}, {12544, 42372, 28260}, {256, 486, 390}}) {
    std::vector<Lifetime> buffers;
    for (int step = 0; step < 24; step += 6) {
      buffers.push_back({image, step, step + (step % 12 == 0 ? 12 : 4)});
      buffers.insert(buffers.end(), {{image / 64, step + 1, step + 2},
                                     {1, step + 2, step + 3},
                                     {1, step + 3, step + 6},
                                     {before, step + 4, step + 5},
                                     {after, step + 5, step + 6}});
    }
    const ArenaPlan plan = plan_arena(buffers, 1);
    EXPECT_LE(plan.bytes, plan.most_alive * 105 / 100) << image;
  }
}

}  // namespace
}  // namespace treadle::test
