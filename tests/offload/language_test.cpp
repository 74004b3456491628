// What kernels compute, against the same in plain C++.

#include <algorithm>
#include <bit>
#include <cmath>

#include "fixture.h"

namespace treadle::offload::test {
namespace {

class Language : public OnDevice {
 protected:
  static constexpr int kCount = 77;

  /// Checks `traced(i)` against `plain(i)`, in workgroups that end in a short subgroup.
  static void expect_each(const std::function<Int(Index)>& traced,
                          const std::function<int(int)>& plain) {
    const Kernel kernel{
        [&](Region<int> y) { y.mine([&](Ref<int> e, Index i) { e = traced(i); }); }};
    std::vector<int> y(kCount);
    launch(kernel, on(2, 41), y);
    for (int i = 0; i < kCount; ++i) EXPECT_EQ(y[i], plain(i)) << "at " << i;
  }
};
INSTANTIATE_TEST_SUITE_P(, Language, testing::Values("cpu", "cuda", "webgpu", "oneapi", "checked"),
                         name_of);

TEST_P(Language, IdsHaveThreeAxes) {
  const auto digits = [](const Xyz<Index>& id) { return id.x + 10 * id.y + 100 * id.z; };
  const Kernel kernel{[&](Region<int, Tiled3D> ids, Region<int, PerWorkgroup> sizes) {
    ids.mine([&](Ref<int> e) { e = digits(thread_id()) + 1000 * digits(workgroup_id()); });
    sizes.mine(
        [&](Ref<int> e) { e = digits(workgroup_size()) + 1000 * digits(workgroup_count()); });
  }};
  std::vector<int> ids(9 * 8 * 3);
  std::vector<int> sizes(12);
  launch(kernel, on({2, 3, 2}, {5, 3, 2}), Region(ids, Tiled3D{9, 8, 3}), sizes);
  for (int i = 0; i < std::ssize(ids); ++i) {
    const int x = i % 9, y = i / 9 % 8, z = i / 72;
    EXPECT_EQ(ids[i], x % 5 + y % 3 * 10 + z % 2 * 100 + 1000 * (x / 5 + y / 3 * 10 + z / 2 * 100));
  }
  EXPECT_EQ(sizes, std::vector(12, 232'235));
}

TEST_P(Language, IntegerOperators) {
  const auto formula = [](auto i) {
    return ((i - 40) / 7 + (i - 40) % 5 * -i) ^ ((~i << 3) | (i >> 1 & 5));
  };
  expect_each(formula, formula);
  expect_each(
      [](Index i) { return 100 / (i - 3) + clamp(abs(i - 9), 2, 5); },
      [](int i) { return (i == 3 ? 0 : 100 / (i - 3)) + std::clamp(std::abs(i - 9), 2, 5); });
  expect_each([](Index i) { return select(!(i >= 9) || (i != 20 && i <= 30), 1, i); },
              [](int i) { return i < 9 || (i != 20 && i <= 30) ? 1 : i; });
  expect_each([](Index i) { return bitcast<int>(cast<float>(i) / 4); },
              [](int i) { return std::bit_cast<int>(static_cast<float>(i) / 4); });
}

template <class T>
T all_maths(T x, int which) {
  using namespace std;  // NOLINT(*-using-namespace): traced values find their own by argument.
  const std::array<T, 23> results{floor(x * 9), ceil(x * 9), rint(x * 9), sqrt(x),  exp(x),
                                  expm1(x),     log(x),      log1p(x),    erf(x),   sin(x),
                                  cos(x),       tan(x),      asin(x),     acos(x),  atan(x),
                                  sinh(x),      cosh(x),     tanh(x),     asinh(x), atanh(x),
                                  acosh(x + 1), pow(x, x),   fma(x, x, x)};
  return results.at(which);
}

TEST_P(Language, Maths) {
  constexpr int kFunctions = 23;
  const Kernel kernel{[](Float a, Double b, Region<float, Tiled<kFunctions, 1>> singles,
                         Region<double, Tiled<kFunctions, 1>> doubles) {
    singles.mine([&](Ref<float> e, Index, Index, int n) { e = all_maths(a, n); });
    doubles.mine([&](Ref<double> e, Index, Index, int n) { e = all_maths(b, n); });
  }};
  std::vector<float> singles(kFunctions);
  std::vector<double> doubles(kFunctions);
  const Tiled<kFunctions, 1> row{kFunctions, 1};
  launch(kernel, on(1, 1), 0.3F, 0.3, Region(singles, row), Region(doubles, row));
  for (int n = 0; n < kFunctions; ++n) {
    EXPECT_NEAR(singles[n], all_maths(0.3, n), 1e-6) << "function " << n;
    EXPECT_NEAR(doubles[n], all_maths(0.3, n), 1e-14) << "function " << n;
  }
}

TEST_P(Language, ScalarsAndElementsOfOtherTypes) {
  const Kernel kernel{[](Bool flag, Traced<std::int8_t> small, ULong large, In<Float16Bits> halves,
                         Region<std::uint64_t> sums, Region<bool> signs) {
    sums.mine([&](Ref<std::uint64_t> e, Index i) {
      e = large + cast<std::uint64_t>(cast<float>(halves[i]) * cast<float>(small));
    });
    signs.mine([&](Ref<bool> e, Index i) { e = flag && cast<float>(halves[i]) < -1.5F; });
  }};
  const std::array<Float16Bits, 2> halves{{{0xBC00}, {0xC000}}};  // -1 and -2
  std::array<std::uint64_t, 2> sums{};
  std::array<bool, 2> signs{true, false};
  launch(kernel, on(1, 2), true, -3, ~0ULL - 10, halves, sums, signs);
  EXPECT_EQ(sums, (std::array<std::uint64_t, 2>{~0ULL - 7, ~0ULL - 4}));
  EXPECT_EQ(signs, (std::array{false, true}));
}

TEST_P(Language, BranchesAndWhileLoops) {
  expect_each(
      [](Index i) -> Int {
        Var<int> n = i + 1;
        Var<int> steps = 0;
        while_([&] { return n != 1; },
               [&] {
                 if_(n % 2 == 0, [&] { n /= 2; }, [&] { n = 3 * n + 1; });
                 steps += 1;
               });
        return steps;
      },
      [](int i) {
        int steps = 0;
        for (int n = i + 1; n != 1; n = n % 2 == 0 ? n / 2 : 3 * n + 1) ++steps;
        return steps;
      });
}

TEST_P(Language, LoopsWithEarlyExits) {
  expect_each(
      [](Index i) -> Int {
        Var<int> sum = 0;
        for_(i % 3, i, i % 4, [&](Index j) {
          if_(j % 5 == 0, [] { continue_(); });
          for_(0, 6, [&](Index k) {
            if_(k > j, [] { break_(); });
            sum += j * k;
          });
          if_(sum > 2000, [] { break_(); });
        });
        if_(i == 50, [] { return_(); });
        return sum;
      },
      [](int i) {
        int sum = 0;
        for (int j = i % 3; j < i && i % 4 > 0 && sum <= 2000; j += i % 4) {
          for (int k = 0; k < 6 && k <= j && j % 5 != 0; ++k) sum += j * k;
        }
        return i == 50 ? 0 : sum;
      });
}

TEST_P(Language, VariablesCopyAndLocalArraysTakeAnyIndex) {
  expect_each(
      [](Index i) -> Int {
        Local<int, 4> slots;
        slots[1] = 5;
        for_(0, i, [&](Index j) { slots[j % 4] += j; });
        Var<int> first = slots[i % 4];
        Var<int> second = first;
        second *= 2;
        first = slots[3];
        return first + second;
      },
      [](int i) {
        std::array slots{0, 5, 0, 0};
        for (int j = 0; j < i; ++j) slots.at(j % 4) += j;
        return slots[3] + 2 * slots.at(i % 4);
      });
}

TEST_P(Language, StaticAndDynamicSharedMemory) {
  const Kernel kernel{[](Region<double> y) {
    const auto wide = Shared<double>::dynamic();
    const Shared<std::int16_t> narrow(50);
    const Index t = thread_id().x;
    wide[wide.size() - 1 - t] = cast<double>(global_id().x);
    narrow[t] = cast<std::int16_t>(t);
    barrier();
    y.mine([&](Ref<double> e) {
      e = wide[wide.size() - 50 + t] + cast<double>(narrow[(t + 1) % 50]);
    });
  }};
  const std::int64_t most =
      std::min<std::int64_t>(device_limits(device()).shared_bytes - 128, 100'000);
  for (const std::int64_t bytes : {std::int64_t{400}, most}) {
    std::vector<double> y(150);
    launch(kernel, on(3, 50, bytes), y);
    for (int i = 0; i < 150; ++i) EXPECT_EQ(y[i], i / 50 * 50 + 49 - i % 50 + (i + 1) % 50);
  }
}

TEST_P(Language, Subgroups) {
  // Each is a claim that holds at any subgroup size.
  const Kernel kernel{[](Region<int> wrong) {
    const Index size = subgroup_size();
    const Index lane = subgroup_lane();
    const Index t = thread_id().x;
    const Index first = t - lane;
    const std::array<Bool, 7> claims{
        lane == t % size,
        subgroup_sum(cast<double>(t)) == cast<double>(first * size + size * (size - 1) / 2),
        subgroup_min(t) == first && subgroup_max(t) == first + size - 1,
        subgroup_shuffle(cast<float>(t), lane + 1) == cast<float>(first + (lane + 1) % size),
        subgroup_any(lane == 0) && !subgroup_any(t < 0),
        subgroup_all(t >= 0) && !subgroup_all(lane != 0),
        subgroup_ballot(lane == size - 1) == UInt(1) << cast<unsigned>(size - 1)};
    wrong.mine([&](Ref<int> e) {
      for (int n = 0; n < std::ssize(claims); ++n) e += select(claims.at(n), 0, 1 << n);
    });
  }};
  std::vector<int> wrong(128);
  launch(kernel, on(2, 64), wrong);
  EXPECT_EQ(wrong, std::vector(128, 0));
}

TEST_P(Language, Atomics) {
  const Kernel kernel{[](AtomicRegion<float> floats, AtomicRegion<double> doubles,
                         AtomicRegion<std::int64_t> longs, AtomicRegion<unsigned> bits) {
    const Index i = global_id().x;
    floats[0].add(cast<float>(i));
    floats[1].min(cast<float>(20 - i));
    floats[2].max(cast<float>(i));
    doubles[i % 2].add(0.5);
    // The values that come out and the one that stays are those that went in.
    longs[1].add(longs[0].exchange(cast<std::int64_t>(i)));
    longs[3].add(cast<std::int64_t>(longs[2].compare_exchange(0, 7) == 0));
    bits[0].bit_or(UInt(1) << cast<unsigned>(i % 20));
    bits[1].bit_and(~cast<unsigned>(i));
    bits[2].bit_xor(cast<unsigned>(i));
  }};
  std::vector<float> floats(3);
  std::vector<double> doubles(2);
  std::vector<std::int64_t> longs(4);
  std::vector<unsigned> bits{0, 0xFFF, 0};
  launch(kernel, on(7, 43), floats, doubles, longs, bits);
  EXPECT_EQ(floats, (std::vector<float>{45'150, -280, 300}));
  EXPECT_EQ(doubles, (std::vector{75.5, 75.0}));
  EXPECT_EQ((std::array{longs[0] + longs[1], longs[2], longs[3]}),
            (std::array<std::int64_t, 3>{45'150, 7, 1}));
  EXPECT_EQ(bits, (std::vector<unsigned>{0xFFFFF, 0xE00, 300}));
}

template <class S>
void expect_numbered(const LaunchOptions& options, const S& strategy, int length) {
  const Kernel number{[](Region<int, S> y, Region<const int, S> x, AtomicRegion<int> sum) {
    y.mine([](Ref<int> e) { e = 2 * e + 1; });
    x.read([&](Int value) { sum[0].add(value); });
  }};
  // The elements past the region must stay as they are.
  const std::vector<int> x = iota<int>(length);
  std::vector<int> y = iota<int>(length + 40);
  std::vector<int> sum{0};
  launch(number, options, Region(std::span(y).first(length), strategy), Region(x, strategy), sum);
  for (int i = 0; i < length + 40; ++i) ASSERT_EQ(y[i], i < length ? 2 * i + 1 : i);
  EXPECT_EQ(sum[0], length * (length - 1) / 2);
}

TEST_P(Language, EachStrategyVisitsEachElementOnce) {
  expect_numbered(on(3, 33), Linear{}, 70);
  expect_numbered(on(0, 33), Linear{}, 0);
  expect_numbered(on(2, 17), GridStride{}, 150);
  expect_numbered(on(2, 9), Chunked{7}, 101);
  expect_numbered(on({2, 3}, {16, 2}), Tiled2D{19, 5}, 95);
  expect_numbered(on({2, 1}, {4, 3}), Tiled<3, 2>{19, 5}, 95);
  expect_numbered(on({1, 2, 2}, {4, 2, 1}), Tiled<2, 1, 2>{7, 3, 3}, 63);
  expect_numbered(on({2, 3, 2}, {4, 2}), PerWorkgroup{}, 11);
}

TEST_P(Language, AnIndexOutOfRangeNamesItsLine) {
  const int line = __LINE__;
  const Kernel kernel{[](Index a, Index b, Index c, Index d, In<int> x, AtomicRegion<int> y) {
    const Shared<int> shared(4);
    Local<int, 4> local;
    local[a] = 1;
    shared[b] = local[0];
    const Int value = x[c] + shared[b];
    y[d].add(value);
  }};
  const std::vector<int> x{1, 2, 3, 4};
  std::vector<int> y(4);
  for (int which = 0; which < 4; ++which) {
    for (const int bad : {4, -1, std::numeric_limits<int>::max()}) {
      std::array<int, 4> at{};
      at.at(which) = bad;
      const auto run = [&] { launch(kernel, on(1, 1), at[0], at[1], at[2], at[3], x, y); };
      // Only the checking mode stops at the first of the faults.
      const int offset = which == 1 && !checked() ? 6 : 4 + which;
      EXPECT_TRUE(fails("language_test.cpp:" + std::to_string(line + offset), run));
      EXPECT_TRUE(fails(std::to_string(bad), run));
    }
  }
  y.assign(4, 0);
  launch(kernel, on(1, 1), 0, 3, 3, 3, x, y);
  EXPECT_EQ(y, (std::vector{0, 0, 0, 5}));
}

// A check is dropped if the launch's numbers prove it idle. These sit on both sides of that line.
TEST_P(Language, NoCheckThatCanFailIsDropped) {
  constexpr int kLargest = std::numeric_limits<int>::max();
  const auto formula = [](int which, auto i, auto n, const auto& when, const auto& read) {
    using std::max, std::min;
    switch (which) {
      case 0: return when(i < n, [&] { read(i + 1); });
      case 1: return when(!(i < n), [&] { read(i - 4); });
      case 2: return when(i <= n && i != 0, [&] { read(i * 2 - 2); });
      case 3: return when(i < n || i > 8, [&] { read(i + 1); });
      case 4: return when(!(i < 2 || i > n), [&] { read(11 - i * i); });
      case 5: return when(i == n, [&] { read((i - 5) % 12 + (i - 5) / 3); });
      case 6: return read(min(i + n, i * 0 + 9 + n % 2) & (n | 8));
      case 7: return read(max(n - i, i * 0 - n % 2) >> 1);
      default: return when(i + (kLargest - 12) > 0, [&] { read(-(i - n)); });
    }
  };
  const std::vector<int> x(10);
  for (int which = 0; which < 9; ++which) {
    const Kernel kernel{[&](Index n, In<int> in, AtomicRegion<int> sum) {
      formula(
          which, global_id().x, n, [](Bool c, const auto& body) { if_(c, body); },
          [&](Index i) { sum[0].add(in[i]); });
    }};
    for (int n = -1; n < 14; ++n) {
      bool faults = false;
      for (int i = 0; i < 10; ++i) {
        formula(
            which, i, n, [](bool c, const auto& body) { c ? body() : void(); },
            [&](int at) { faults = faults || at < 0 || at >= 10; });
      }
      std::vector<int> sum(1);
      const auto run = [&] { launch(kernel, on(2, 5), n, x, sum); };
      EXPECT_EQ(static_cast<bool>(fails("language_test.cpp", run)), faults) << which << ' ' << n;
    }
  }
  const Kernel wraps{[](Index n, In<int> in, AtomicRegion<int> sum) {
    const Index i = thread_id().x + n;
    if_(i < 10, [&] { sum[0].add(in[i]); });
  }};
  std::vector<int> sum(1);
  EXPECT_TRUE(fails("language_test.cpp", [&] { launch(wraps, on(1, 2), kLargest, x, sum); }));
}

TEST(Tracing, ValuesDoNotEscape) {
  std::optional<Int> kept;
  const Kernel leaks{[&] { if_(thread_id().x == 0, [&] { kept.emplace(thread_id().x + 1); }); }};
  const Kernel uses{[&] { *kept + 1; }};
  const Kernel both{[&] {
    for_(0, 4, [&](Index i) { kept.emplace(i); });
    *kept + 1;
  }};
  EXPECT_TRUE(fails("after the end of the branch or loop at", [&] { launch(both, {}); }));
  launch(leaks, {.device = "cpu"});
  EXPECT_TRUE(fails("kept from another kernel", [&] { launch(uses, {}); }));
  EXPECT_TRUE(fails("outside a kernel", [&] { *kept + 1; }));
}

TEST(Tracing, MisuseIsAnError) {
  const auto run = [](auto lambda) { return [=] { launch(Kernel{lambda}, {}); }; };
  EXPECT_TRUE(fails("cannot hold it", run([] { thread_id().x + (1LL << 40); })));
  EXPECT_TRUE(fails("need a loop", run([] { break_(); })));
  EXPECT_TRUE(fails("cannot launch a kernel", run(run([] {}))));
  EXPECT_TRUE(fails("cannot have -1 elements", run([] { Shared<int>{-1}; })));
  EXPECT_TRUE(
      fails("only one dynamic", run([] { Shared<int>::dynamic(), Shared<int>::dynamic(); })));
  EXPECT_TRUE(fails("more than the limit", run([] {
                      while (true) barrier();
                    })));
}

}  // namespace
}  // namespace treadle::offload::test
