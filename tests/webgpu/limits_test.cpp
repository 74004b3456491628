// Work that passes WebGPU's limits, and drivers that fail.

#include <dlfcn.h>

#include <fstream>
#include <regex>

#include "../offload/fixture.h"
#include "../sampling.h"

namespace treadle::offload::test {
namespace {

class Limits : public testing::Test {
 protected:
  void SetUp() override {
    try {
      resolve_device("webgpu");
    } catch (const Error& error) {
      treadle::test::report_absent("webgpu", error.what());
    }
  }

  static LaunchOptions on(Grid workgroups, Grid threads) {
    return {workgroups, threads, 0, "webgpu"};
  }
};

unsigned churn(unsigned x, int times) {
  for (int i = 0; i < times; ++i) x = x * 1664525U + static_cast<unsigned>(i);
  return x;
}

TEST_F(Limits, ThreadsLoopMillionsOfTimesEachForItsOwnCount) {
  const Kernel kernel{[](In<int> counts, Region<unsigned> out) {
    out.mine([&](Ref<unsigned> result, Index i) {
      Var<unsigned> x = cast<unsigned>(i);
      for_(0, counts[i], [&](Index step) { x = x * 1664525U + cast<unsigned>(step); });
      result = x;
    });
  }};
  const std::vector<int> counts{3, 2'000'000, 0, 65'535, 65'536, 1'000'001, 7, 100'000, 1, 70'000};
  std::vector<unsigned> out(counts.size());
  launch(kernel, on(2, 5), counts, out);
  for (unsigned i = 0; i < out.size(); ++i) EXPECT_EQ(out[i], churn(i, counts[i])) << i;
}

TEST_F(Limits, LongLoopsKeepSharedMemoryAndBarriers) {
  constexpr int kThreads = 12;
  constexpr int kRounds = 70'000;
  const Kernel kernel{[](Int rounds, Region<unsigned> out) {
    const Shared<unsigned> ring(kThreads);
    const Index me = thread_id().x;
    Var<unsigned> x = cast<unsigned>(global_id().x);
    for_(0, rounds, [&](Index round) {
      // One thread falls far behind, while the others wait at the barrier.
      if_(round == 5 && me == 3,
          [&] { for_(0, rounds, [&](Index step) { x = x * 1664525U + cast<unsigned>(step); }); });
      ring[me] = x;
      barrier();
      x = x * 3U + ring[(me + 1) % kThreads];
      barrier();
    });
    out.mine([&](Ref<unsigned> result) { result = x; });
  }};
  std::vector<unsigned> out(2 * kThreads);
  launch(kernel, on(2, kThreads), kRounds, out);

  std::vector<unsigned> expected = iota<unsigned>(2 * kThreads);
  for (unsigned* x : {expected.data(), expected.data() + kThreads}) {
    for (int round = 0; round < kRounds; ++round) {
      if (round == 5) x[3] = churn(x[3], kRounds);
      const unsigned first = x[0];
      for (int i = 0; i < kThreads; ++i) x[i] = x[i] * 3 + (i + 1 < kThreads ? x[i + 1] : first);
    }
  }
  EXPECT_EQ(out, expected);
}

TEST_F(Limits, SomeSubgroupsShuffleWhileOthersWait) {
  const Kernel kernel{[](Region<int> out) {
    const Shared<int> total(1);
    if_(thread_id().x < subgroup_size(), [&] {
      const Int twice = subgroup_sum(subgroup_lane()) * 2;
      if_(thread_id().x == 0, [&] { total[0] = twice + subgroup_size(); });
    });
    barrier();
    out.mine([&](Ref<int> result) { result = total[0] - subgroup_size() * subgroup_size() + 7; });
  }};
  std::vector<int> out(192);
  launch(kernel, on(2, 96), out);
  EXPECT_EQ(out, std::vector(192, 7));
}

TEST_F(Limits, ManyWorkgroupsStoreSingleBytes) {
  const Kernel kernel{[](Region<std::uint8_t> out) {
    out.mine([&](Ref<std::uint8_t> byte, Index i) { byte = cast<std::uint8_t>(i % 251); });
  }};
  std::vector<std::uint8_t> out(140'001);
  launch(kernel, on(std::ssize(out), 1), out);
  for (std::size_t i = 0; i < out.size(); ++i) ASSERT_EQ(out[i], i % 251) << i;
}

TEST_F(Limits, AKernelHasMoreBuffersThanBindings) {
  using Ints = In<int>;
  const Kernel kernel{[](Ints a, Ints b, Ints c, Ints d, Ints e, Ints f, Ints g, Ints h, Ints k,
                         Region<short> low, Region<int> sum) {
    sum.mine([&](Ref<int> result, Index i) {
      result += a[i] + b[i] + c[i] + d[i] + e[i] + f[i] + g[i] + h[i] + k[i];
    });
    low.mine([&](Ref<short> result, Index i) { result = cast<short>(k[i] - a[i]); });
  }};
  std::vector<std::vector<int>> in;
  for (int i = 0; i < 9; ++i) in.push_back(iota(99, 1 << i));
  std::vector<short> low(99);
  std::vector<int> sum(99, 1);
  launch(kernel, on(4, 32), in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7], in[8], low,
         sum);
  EXPECT_EQ(low, std::vector<short>(99, 255));
  for (int i = 0; i < 99; ++i) ASSERT_EQ(sum[i], 512 + 9 * i) << i;
}

TEST_F(Limits, ABufferIsLargerThanABinding) {
  constexpr int kBoundary = 32 << 20;
  const Kernel kernel{[](In<int> places, Region<int, Atomic> large, Region<int> found) {
    found.mine([&](Ref<int> result, Index i) { result = large[places[i]].add(i + 1); });
  }};
  std::vector<int> large(kBoundary + 1000);
  const std::vector<int> places{0, kBoundary - 1, kBoundary, kBoundary + 999};
  for (const int place : places) large[place] = place;
  std::vector<int> found(places.size());
  launch(kernel, on(1, 4), places, large, found);
  EXPECT_EQ(found, places);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(large[places[i]], places[i] + i + 1);
}

TEST_F(Limits, IntegersOf64BitsKeepEveryBit) {
  const Kernel kernel{[](In<std::int64_t> a, In<std::int64_t> b, Region<std::int64_t> out) {
    out.mine([&](Ref<std::int64_t> result, Index i) {
      result = (a[i] / b[i]) * b[i] + a[i] % b[i] - (b[i] ^ a[i]);
    });
  }};
  const std::vector<std::int64_t> a{(1LL << 62) + 12345, -(1LL << 53) - 1, 0x123456789ABCDEF, -7};
  const std::vector<std::int64_t> b{3, (1LL << 33) + 1, -0xFFFFFFFF, 1LL << 61};
  std::vector<std::int64_t> out(4);
  launch(kernel, on(1, 4), a, b, out);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(out[i], a[i] - (a[i] ^ b[i])) << i;
}

TEST_F(Limits, WhatTheDeviceLacksIsAnError) {
  if (treadle::test::variable("TREADLE_WEBGPU_WITHOUT") != "all")
    GTEST_SKIP() << "it lacks nothing";
  const Kernel largest{
      [](Region<std::int64_t, Atomic> out) { out[0].max(cast<std::int64_t>(thread_id().x)); }};
  std::vector<std::int64_t> out(1);
  EXPECT_TRUE(fails("int64 needs a lock", [&] { launch(largest, on(1, 4), out); }));
  const Kernel halve{[](Region<double> x) { x.mine([](Ref<double> element) { element *= 0.5; }); }};
  std::vector<double> x(4);
  EXPECT_TRUE(fails("has no float64", [&] { launch(halve, on(1, 4), x); }));
}

/// Puts the fragile driver in front of the software one, for the whole process.
void* open_fragile_driver() {
  const std::string added = treadle::test::variable("VK_ADD_DRIVER_FILES");
  std::string manifest;
  std::getline(std::ifstream(added.empty() ? treadle::test::variable("VK_DRIVER_FILES") : added),
               manifest, '\0');
  std::smatch path;
  if (!std::regex_search(manifest, path, std::regex(R"re("library_path": *"([^"]+)")re")))
    return nullptr;
  setenv("TREADLE_TEST_VULKAN_DRIVER", path.str(1).c_str(), 1);
  setenv("VK_DRIVER_FILES", FRAGILE_MANIFEST, 1);
  return dlopen(FRAGILE_DRIVER, RTLD_NOW);
}

TEST(Failures, ExhaustedMemoryAndALostDeviceAreErrors) {
  if (testing::UnitTest::GetInstance()->test_to_run_count() > 1)
    GTEST_SKIP() << "it must run alone";
  void* driver = open_fragile_driver();
  if (driver == nullptr)
    return treadle::test::report_absent("webgpu", "VK_ADD_DRIVER_FILES names no driver");
  const auto set_exhausted = reinterpret_cast<void (*)(bool)>(dlsym(driver, "set_exhausted"));
  const auto lose_after = reinterpret_cast<void (*)(int)>(dlsym(driver, "lose_device_after"));
  const auto kind_of = [](const std::function<void()>& call) {
    try {
      call();
    } catch (const Error& error) {
      return to_string(error.kind());
    }
    return std::string_view("none");
  };
  const Kernel increment{[](Region<int> x) { x.mine([](Ref<int> element) { element += 1; }); }};
  std::vector<int> x(4);
  const auto run = [&] { launch(increment, {1, 4, 0, "webgpu"}, x); };
  const auto allocate = [] { Memory({{100 << 20}, DType::u8}, "webgpu"); };
  run();

  set_exhausted(true);
  EXPECT_EQ(kind_of(allocate), "memory");
  set_exhausted(false);
  EXPECT_EQ(kind_of(allocate), "none");
  run();
  EXPECT_EQ(x, std::vector(4, 2));

  lose_after(1);  // While it runs the kernel.
  EXPECT_TRUE(fails("has been lost", run));
  EXPECT_EQ(kind_of(run), "device");
  EXPECT_EQ(kind_of([] { Memory({{1 << 20}, DType::u8}, "webgpu"); }), "device");
  EXPECT_EQ(x, std::vector(4, 2));
}

}  // namespace
}  // namespace treadle::offload::test
