// Launches: their checks, their order, captures, and the strategies.

#include <algorithm>
#include <future>
#include <random>

#include "fixture.h"

namespace treadle::offload::test {
namespace {

const Kernel kAdd{[](Int amount, In<int> x, Region<int> y) {
  y.mine([&](Ref<int> e, Index i) { e += x[i] + amount; });
}};

class Launches : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(, Launches, treadle::test::kDevices, name_of);

testing::AssertionResult refused(std::optional<int> argument, std::string_view reason,
                                 const std::function<void()>& call) {
  try {
    call();
  } catch (const LaunchError& error) {
    if (error.argument() == argument) return fails(reason, [] { throw; });
    return testing::AssertionFailure() << "the error is: " << error.what();
  }
  return testing::AssertionFailure() << "it was not refused";
}

TEST_P(Launches, OptionsAreCheckedAgainstTheDevice) {
  std::vector<int> y(8);
  const auto with = [&](const LaunchOptions& options) {
    return [=, &y] { launch(kAdd, options, 1, iota<int>(8), y); };
  };
  const DeviceLimits limits = device_limits(device());
  EXPECT_TRUE(refused({}, "threads along x", with(on(1, limits.threads_by_axis[0] + 1))));
  EXPECT_TRUE(refused({}, "0 threads along y", with(on(1, {8, 0}))));
  EXPECT_TRUE(refused({}, "a workgroup has", with(on(1, {limits.threads, 2}))));
  EXPECT_TRUE(refused({}, "-1 workgroups", with(on(-1, 8))));
  EXPECT_TRUE(refused({}, "workgroups along z", with(on({1, 1, limits.workgroups[2] + 1}, 8))));
  EXPECT_TRUE(refused({}, "overflow an Index", with(on(1 << 28, 8))));
  EXPECT_TRUE(refused({}, "overflows an Index", with(on({1 << 20, 1 << 12}, 8))));
  EXPECT_TRUE(refused({}, "shared memory", with(on(1, 8, limits.shared_bytes + 1))));
  EXPECT_TRUE(refused({}, "shared memory", with(on(1, 8, -4))));
  const std::string past_the_last = std::string(device()) + ":99";
  EXPECT_TRUE(refused({}, "is not available", with({.threads = 8, .device = past_the_last})));
  EXPECT_EQ(y, std::vector(8, 0));

  const Kernel large{[&] { Shared<std::uint8_t>{limits.shared_bytes - 64}; }};
  launch(large, on(1, 1, 64));
  EXPECT_TRUE(refused({}, "shared memory", [&] { launch(large, on(1, 1, 65)); }));
}

TEST_P(Launches, ArgumentsAreCheckedHoweverTheyArePassed) {
  const std::vector<int> x = iota<int>(8);
  std::vector<int> y(8);
  const Memory memory = Memory::of(y, device());
  const auto expect_checks = [&](auto&& region) {
    EXPECT_TRUE(refused(2, "cover only 7 of its 8", [&] { launch(kAdd, on(1, 7), 1, x, region); }));
    EXPECT_TRUE(refused(2, "share elements", [&] { launch(kAdd, on(1, {8, 2}), 1, x, region); }));
    EXPECT_TRUE(
        refused(2, "share elements", [&] { launch(kAdd, on({1, 1, 2}, 8), 1, x, region); }));
    EXPECT_TRUE(refused(0, "cannot hold", [&] { launch(kAdd, on(1, 8), 1LL << 31, x, region); }));
  };
  expect_checks(y);
  expect_checks(std::span(y));
  expect_checks(memory);
  expect_checks(Region(y));
  expect_checks(Region<int>(memory));
  EXPECT_EQ(y, std::vector(8, 0));
  EXPECT_EQ(memory.to_vector<int>(), y);
}

TEST_P(Launches, MemoryObjectsMustSuitTheKernel) {
  const auto with = [&](const Memory& x) {
    return [=] {
      std::vector<int> y(8);
      launch(kAdd, on(1, 8), 1, x, y);
    };
  };
  EXPECT_TRUE(refused(1, "holds float32", with(Memory({{8}, DType::f32}, device()))));
  EXPECT_TRUE(refused(1, "row-major", with(Memory({{2, 4}, DType::i32, "ba"}, device()))));
  EXPECT_TRUE(refused(1, "no buffer", with(Memory::unbound({{8}, DType::i32}, device()))));
  if (device() != "cpu") {
    EXPECT_TRUE(refused(1, "lies on cpu", with(Memory({{8}, DType::i32}, "cpu"))));
  }
  // Nothing touches these bytes, so they cost no memory.
  const Memory huge({{std::int64_t{1} << 31}, DType::u8}, device());
  const Kernel bytes{[](In<std::uint8_t>) {}};
  EXPECT_TRUE(refused(0, "overflow an Index", [&] { launch(bytes, on(1, 1), huge); }));
}

TEST_P(Launches, AWritableRegionOverlapsNothing) {
  std::vector<int> data(16, 1);
  const std::span all(data);
  const Memory memory = Memory::of(data, device());
  const char* overlap = "overlaps argument 1";
  EXPECT_TRUE(refused(2, overlap, [&] { launch(kAdd, on(1, 16), 1, data, data); }));
  EXPECT_TRUE(refused(2, overlap, [&] { launch(kAdd, on(1, 16), 1, memory, memory); }));
  EXPECT_TRUE(refused(2, overlap, [&] { launch(kAdd, on(1, 8), 1, all.first(9), all.last(8)); }));
  launch(kAdd, on(1, 8), 1, all.first(8), all.last(8));
  EXPECT_EQ(data.back(), 3);

  const Kernel two{[](Region<int>, Region<int, GridStride>) {}};
  Region region(data);
  EXPECT_TRUE(
      refused(0, overlap, [&] { launch(two, on(1, 16), region, region.reborrow(GridStride{})); }));
  const Kernel readers{[](In<int>, Region<const int>) {}};
  launch(readers, on(1, 16), data, data);
}

TEST_P(Launches, ARegionIsReborrowedOrMoved) {
  std::vector<int> y(4);
  Region region(y);
  launch(kAdd, on(1, 4), 1, iota<int>(4), region.reborrow());
  launch(kAdd, on(1, 4), 1, iota<int>(4), region);
  const Region moved = std::move(region);
  launch(kAdd, on(1, 4), 1, iota<int>(4), moved);
  // NOLINTNEXTLINE(bugprone-use-after-move): that is the test.
  EXPECT_TRUE(refused(2, "moved from", [&] { launch(kAdd, on(1, 4), 1, iota<int>(4), region); }));
  EXPECT_EQ(y, (std::vector{3, 6, 9, 12}));
}

TEST_P(Launches, WhatAKernelMayLeaveUnwrittenKeepsItsValue) {
  const auto expect_kept = [&](int old, const std::function<void(const Region<int>&)>& body) {
    std::vector<int> y(4, old);
    launch(Kernel{body}, on(1, 4), y);
    EXPECT_EQ(y, (std::vector{1, 1, old, old}));
  };
  const auto set = [](Ref<int> e) { e = 1; };
  expect_kept(5,
              [&](auto& y) { y.mine([&](Ref<int> e, Index i) { if_(i < 2, [&] { e = 1; }); }); });
  expect_kept(6, [&](auto& y) { if_(thread_id().x < 2, [&] { y.mine(set); }); });
  expect_kept(7, [&](auto& y) {
    if_(thread_id().x >= 2, [] { return_(); });
    y.mine(set);
  });
}

int global_factor = 0;

TEST_P(Launches, ChangedCapturesAndGlobalsAreNeverStale) {
  std::vector<int> y(1);
  const auto result = [&](const auto& kernel) {
    launch(kernel, on(1, 1), y);
    return y[0];
  };
  int factor = 0;
  const Kernel by_reference{[&](Region<int> out) { out.mine([&](Ref<int> e) { e = factor; }); }};
  const Kernel by_global{[](Region<int> out) { out.mine([](Ref<int> e) { e = global_factor; }); }};
  const auto frozen = by_reference.frozen();
  for (const int value : {1, 2, 1}) {
    factor = global_factor = value;
    const Kernel by_value{[=](Region<int> out) { out.mine([&](Ref<int> e) { e = value; }); }};
    EXPECT_EQ((std::array{result(by_value), result(by_reference), result(by_global)}),
              (std::array{value, value, value}));
    EXPECT_EQ(result(frozen), 0);
  }
}

TEST_P(Launches, RunInOrderOnEveryThread) {
  const auto fibonacci = [&] {
    Memory a = Memory::of(std::vector(5000, 0), device());
    Memory b = Memory::of(std::vector(5000, 1), device());
    for (int i = 0; i < 40; ++i) {
      launch(kAdd, on(groups(5000, 64), 64), 0, b, a);
      std::swap(a, b);
    }
    return a.to_vector<int>();
  };
  auto other = std::async(std::launch::async, fibonacci);
  EXPECT_EQ(fibonacci(), std::vector(5000, 102'334'155));
  EXPECT_EQ(other.get(), std::vector(5000, 102'334'155));
}

TEST_P(Launches, AQueuedFaultSurfacesOnce) {
  const Memory x = Memory::of(iota<int>(7), device());
  const Memory y = Memory::of(iota<int>(8), device());
  EXPECT_TRUE(fails("index 7 is out of range for argument 1", [&] {
    launch(kAdd, on(1, 8), 0, x, y);
    y.to_vector<int>();
  }));
  synchronize(device());
}

/// Gives thread `i` element `i * kTimes / kOver`, and accepts any launch.
template <int kTimes, int kOver>
struct Careless {
  template <class I>
  static I index(const Place<I>& at) {
    return at.global.x * kTimes / kOver;
  }
  template <class I, class Visit>
  static void view(const Place<I>& at, const Visit& visit) {
    visit(index(at));
  }
  static std::string check_launch(std::int64_t /*length*/, Grid /*workgroups*/, Grid /*threads*/) {
    return {};
  }
};

TEST(Groups, RoundUpAndRefuseASizeBelowOne) {
  static_assert(groups(0, 4) == 0 && groups(8, 4) == 2 && groups(9, 4) == 3);
  static_assert(groups(INT64_MAX, 2) == std::int64_t{1} << 62);
  EXPECT_TRUE(fails("at least 1, but it is 0", [] { groups(10, 0); }));
  EXPECT_TRUE(fails("at least 1, but it is -4", [] { groups(10, -4); }));
}

TEST(CheckingMode, FindsFaultsAndTheirLines) {
  const LaunchOptions checked{.threads = 64, .device = "cpu", .check = true};
  const auto at = [](int line) { return "launch_test.cpp:" + std::to_string(line); };
  std::vector<int> y(32);
  const auto fill = [](const auto& out) { out.mine([](Ref<int> e) { e = thread_id().x; }); };
  const std::string fill_line = at(__LINE__ - 1);
  const Kernel doubled{[&](Region<int, Careless<1, 2>> out) { fill(out); }};
  const Kernel sparse{[&](Region<int, Careless<2, 1>> out) { fill(out); }};
  EXPECT_TRUE(fails(fill_line, [&] { launch(doubled, checked, y); }));
  EXPECT_TRUE(refused(0, "element 1 to no thread", [&] { launch(sparse, checked, y); }));

  const Kernel race{[] { Shared<int>(1)[0] = thread_id().x; }};
  EXPECT_TRUE(fails(at(__LINE__ - 1), [&] { launch(race, checked); }));
  const Kernel divergent{[] { if_(thread_id().x < 5, [] { barrier(); }); }};
  EXPECT_TRUE(fails(at(__LINE__ - 1), [&] { launch(divergent, checked); }));
  const Kernel wide{[](Region<int> out) {
    const Int sum = subgroup_sum(thread_id().x);
    out.mine([&](Ref<int> e) { e = sum; });
  }};
  EXPECT_TRUE(fails("subgroup", [&] { launch(wide, checked, y); }));
}

class Strategies : public testing::Test {
 protected:
  std::int64_t draw(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(generator_() % (high - low + 1));
  }
  /// Most higher axes are 1, so that launches of each rank are common.
  Grid draw_grid(int least) {
    const auto higher = [&] { return draw(0, 2) > 0 ? 1 : draw(least, 3); };
    return {draw(least, 6), higher(), higher()};
  }

  /// Every accepted launch must give each element to exactly one thread.
  template <class Make>
  void expect_partitions(const Make& make) {
    int accepted = 0;
    constexpr int kTrials = 4000;
    for (int trial = 0; trial < kTrials; ++trial) {
      const auto [strategy, length] = make();
      const Grid workgroups = draw_grid(0);
      const Grid threads = draw_grid(1);
      if (!strategy.check_launch(length, workgroups, threads).empty()) continue;
      accepted += length > 1 ? 1 : 0;
      std::vector<int> owners(length);
      visit_views(strategy, length, workgroups, threads, [&](std::int64_t i) { ++owners.at(i); });
      ASSERT_EQ(owners, std::vector(length, 1)) << "in trial " << trial;
    }
    EXPECT_GT(accepted, 100);
    EXPECT_LT(accepted, kTrials - 100);
  }

  template <int... kTile>
  void expect_tiles() {
    expect_partitions([&] {
      const std::array sizes{(kTile * 0 + draw(0, 4 + kTile))...};
      const auto tiled = std::make_from_tuple<Tiled<kTile...>>(sizes);
      const Grid all = tiled.sizes();
      return std::pair(tiled, all.x * all.y * all.z + (draw(0, 9) == 0 ? 1 : 0));
    });
  }

 private:
  std::mt19937_64 generator_{7};
};

TEST_F(Strategies, AcceptedLaunchesGiveDisjointViewsThatCover) {
  expect_partitions([&] { return std::pair(Linear{}, draw(0, 30)); });
  expect_partitions([&] { return std::pair(GridStride{}, draw(0, 100)); });
  expect_partitions([&] { return std::pair(Chunked{draw(-1, 5)}, draw(0, 60)); });
  expect_partitions([&] { return std::pair(PerWorkgroup{}, draw(0, 12)); });
  expect_tiles<1, 1>();
  expect_tiles<3, 2>();
  expect_tiles<1, 1, 1>();
  expect_tiles<2, 3, 2>();
}

TEST_F(Strategies, PositionsThatWouldWrapAreRefused) {
  constexpr std::int64_t kLargest = std::numeric_limits<int>::max();
  for (const std::string& reason :
       {GridStride::check_launch(kLargest - 10, 4, 8), Chunked{1 << 20}.check_launch(10, 4, 1024),
        Tiled<4, 1>(8, 1).check_launch(8, 1 << 20, 1024)}) {
    EXPECT_NE(reason.find("overflows"), std::string::npos) << reason;
  }
}

}  // namespace
}  // namespace treadle::offload::test
