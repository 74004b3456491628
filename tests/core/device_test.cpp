// The conformance suite: what every back end must do, tried with hand-built kernels and no graph.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <thread>

#include "base/text.h"
#include "codegen/print.h"
#include "devices.h"
#include "reference/interpreter.h"
#include "tiles/maths.h"

namespace treadle::test {
namespace {

using kernel::Builder;
using kernel::Memory;
using kernel::Value;

class Backend : public OnDevice<> {
 protected:
  std::unique_ptr<LoadedKernel> load(Builder& builder, bool standalone = false) {
    kernel::Kernel kernel = builder.finish().kernel;
    kernel.standalone = standalone;
    return device_->load(device_->compile(print(kernel, device_->target())));
  }

  template <class T>
  std::shared_ptr<void> put(const std::vector<T>& values, Placement placement = Placement::device) {
    auto memory = device_->allocate(values.size() * sizeof(T), placement);
    device_->upload(memory.get(), 0, std::as_bytes(std::span(values)));
    return memory;
  }

  template <class T = int>
  std::vector<T> get(const std::shared_ptr<void>& memory, int count, std::int64_t offset = 0) {
    std::vector<T> values(count);
    device_->download(std::as_writable_bytes(std::span(values)), memory.get(), offset);
    return values;
  }

  void launch(const LoadedKernel& reversal, int count, const void* from, void* to) {
    const std::array<std::int64_t, 3> arguments{std::bit_cast<std::int64_t>(from),
                                                std::bit_cast<std::int64_t>(to), count};
    device_->launch({&reversal, {count, 1, 1}, {1, 1, 1}, 4, arguments});
  }

  /// `function` of each element. Their number is a multiple of 16.
  template <class To, class From>
  std::vector<To> map(const std::vector<From>& in, DType from, DType to,
                      const std::function<Value(Value)>& function) {
    const int lanes = device_->target().is_gpu() ? 4 : 16;
    const std::int64_t workgroups = std::ssize(in) / lanes;
    Builder b(DType::i64);
    const Dim index = b.workgroups(workgroups) * lanes + b.lane(lanes);
    const Value result =
        function(b.load(b.buffer(0, Memory::Kind::input, from), index, b.always()));
    b.store(b.buffer(1, Memory::Kind::output, to), index, b.always(), result);
    const auto kernel = load(b);
    const auto source = put(in);
    const auto target = device_->allocate(in.size() * sizeof(To), Placement::device);
    device_->record({{kernel.get(), workgroups, 1, 0, {{0}, {1}}}})
        ->run(std::array{source.get(), target.get()});
    return get<To>(target, in.size());
  }

  /// A kernel that writes `in[count - 1 - i] + 1` to `out[i]`, by way of workgroup memory. Each
  /// launch of a chain thus needs what other threads wrote in the one before.
  std::unique_ptr<LoadedKernel> load_reversal(bool standalone = false) {
    Builder b(DType::i64);
    const Dim count = Dim::symbol("count");
    const Dim i = b.workgroups(count);
    const kernel::MemoryRef own = b.workgroup_memory(DType::i32, 1);
    b.store(own, 0, b.always(),
            b.load(b.buffer(0, Memory::Kind::input, DType::i32), count - 1 - i, b.always()));
    b.barrier();
    const Value value = b.load(own, 0, b.always());
    b.store(b.buffer(1, Memory::Kind::output, DType::i32), i, b.always(), value + value.like(1));
    return load(b, standalone);
  }

  bool chain_is_right(const LoadedKernel& reversal, int count) {
    constexpr int kLaunches = 20;
    constexpr int kRuns = 10;
    std::vector<Command> commands;
    for (int i = 0; i < kLaunches; ++i) {
      commands.push_back({&reversal, count, 1, 4, {{i % 2}, {1 - i % 2}}, {count}});
      if (i == 3) commands.push_back({&reversal, 0, 1, 4, {{0}, {1}}, {count}});
    }
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 0);
    const auto even = put(values);
    const auto odd = device_->allocate(4L * count, Placement::device);
    const auto recording = device_->record(commands);
    for (int run = 1; run < kRuns; ++run) recording->run(std::array{even.get(), odd.get()});
    const std::size_t timed = recording->profile(std::array{even.get(), odd.get()}).size();
    for (int& value : values) value += kLaunches * kRuns;
    return get(even, count) == values && timed == commands.size();
  }
};

TEST_P(Backend, AnInvalidKernelIsAnErrorAndNothingIsLost) {
  Builder b(DType::i32);
  b.workgroups(1);
  kernel::Kernel idle = b.finish().kernel;
  idle.standalone = true;
  const auto run = [&](const std::string& source) {
    const auto loaded = device_->load(device_->compile(source));
    device_->launch({loaded.get(), {1, 1, 1}, {1, 1, 1}, 0, {}});
    device_->synchronize();
  };
  const auto kept = put<int>({4, 2});
  std::string broken = print(idle, device_->target());
  broken.insert(broken.find('\n'), "\nnonsense(;");
  EXPECT_THROW(run(broken), Error);
  run(print(idle, device_->target()));
  EXPECT_EQ(get(kept, 2), (std::vector{4, 2}));
}

TEST_P(Backend, LaunchesSeeEarlierOnes) {
  const auto reversal = load_reversal();
  for (const int count : {1, 2, 3, 7, 64, 127, 1000, 70001})
    EXPECT_TRUE(chain_is_right(*reversal, count)) << count;
}

TEST_P(Backend, CopiesMoveExactlyTheirBytes) {
  std::vector<char> expected(1003, 'a');
  for (const Placement placement : {Placement::device, Placement::boundary, Placement::shared}) {
    const auto memory = put(expected, placement);
    EXPECT_TRUE(device_->can_reach(memory.get()));
    for (const auto& [offset, count] : {std::pair{0, 0}, {1, 1}, {5, 6}, {256, 512}, {998, 5}}) {
      const std::vector<char> patch(count, static_cast<char>(expected[offset] + 1));
      device_->upload(memory.get(), offset, std::as_bytes(std::span(patch)));
      std::ranges::copy(patch, expected.begin() + offset);
      EXPECT_EQ(get<char>(memory, count, offset), patch);
    }
    const auto other = put(std::vector<char>(1003, '-'));
    device_->copy(other.get(), memory.get(), 1001);
    std::vector<char> copied = expected;
    copied[1001] = copied[1002] = '-';
    EXPECT_EQ(get<char>(other, 1003), copied);
  }
  EXPECT_EQ(device_->can_reach(expected.data()), device_->uses_host_memory());
}

TEST_P(Backend, RecordingsTakeOtherSlotsAtEachRun) {
  const auto reversal = load_reversal();
  const auto recording = device_->record({{reversal.get(), 2, 1, 4, {{1, 256}, {0, 128}}, {2}}});
  std::vector<std::shared_ptr<void>> results;
  for (int run = 0; run < 3; ++run) {
    results.push_back(put(std::vector(35, -1)));
    recording->run(std::array{results.back().get(), put(std::vector(66, run)).get()});
  }
  for (int run = 0; run < 3; ++run) {
    EXPECT_EQ(get(results[run], 4, 124), (std::vector{-1, run + 1, run + 1, -1}));
  }
  EXPECT_TRUE(device_->record({})->profile({}).empty());
}

TEST_P(Backend, TheHostUsesSharedMemoryInPlace) {
  const auto reversal = load_reversal();
  const auto recording = device_->record({{reversal.get(), 2, 1, 4, {{0}, {1}}, {2}}});
  const auto source = put(std::vector{10, 20});
  for (const Placement placement : {Placement::shared, Placement::device}) {
    if (placement == Placement::device && !device_->shares_memory()) continue;
    const auto memory = device_->allocate(12, placement);
    const std::span values(static_cast<int*>(memory.get()), 3);
    std::ranges::fill(values, 7);
    recording->run(std::array{source.get(), memory.get()});
    EXPECT_TRUE(std::ranges::equal(values, std::array{21, 11, 7}));
  }
}

TEST_P(Backend, LaunchesCopiesAndRecordingsFormOneQueue) {
  const auto reversal = load_reversal();
  const auto recording = device_->record({{reversal.get(), 2, 1, 4, {{0}, {1}}, {2}}});
  for (const bool standalone : {true, false}) {
    auto launched = load_reversal(standalone);
    auto a = put(std::vector{10, 20});
    const auto b = put(std::vector{0, 0});
    launch(*launched, 2, a.get(), b.get());
    launch(*launched, 0, a.get(), b.get());
    launch(*launched, 2, b.get(), a.get());
    recording->run(std::array{a.get(), b.get()});
    launch(*launched, 2, b.get(), a.get());
    device_->copy(b.get(), a.get(), 8);
    launch(*launched, 2, b.get(), a.get());
    launch(*launched, 2, a.get(), b.get());
    // Neither memory that is used anew nor a kernel that is gone may disturb what was queued.
    a.reset();
    a = put(std::vector{-1, -1});
    EXPECT_EQ(get(b, 2), (std::vector{16, 26}));
    launch(*launched, 2, b.get(), a.get());
    launched.reset();
    EXPECT_EQ(get(a, 2), (std::vector{27, 17}));
  }
}

TEST_P(Backend, OffsetsPassFourGibibytes) {
  if (device_->target().language == Target::Language::wgsl) {
    GTEST_SKIP() << "WGSL indexes a binding with 32 bits";
  }
  constexpr std::int64_t kFar = std::int64_t{1} << 32;
  Builder b(DType::i64);
  const kernel::MemoryRef memory = b.buffer(0, Memory::Kind::output, DType::i32);
  const Value value = b.load(memory, b.workgroups(1), b.always());
  b.store(memory, Dim::symbol("far"), b.always(), value + value);
  const auto kernel = load(b);
  const auto large = device_->allocate(kFar + 256, Placement::device);
  const std::array first{21, 0};
  device_->upload(large.get(), 0, std::as_bytes(std::span(first)));
  device_->record({{kernel.get(), 1, 1, 0, {{0}}, {kFar / 4 + 1}}})->run(std::array{large.get()});
  EXPECT_EQ(get(large, 1, kFar + 4), std::vector{42});
  EXPECT_EQ(get(large, 2), (std::vector{21, 0}));
}

TEST_P(Backend, ThreadsCompileAndRunAtOnce) {
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([this, t] {
      for (int i = 0; i < 5; ++i) EXPECT_TRUE(chain_is_right(*load_reversal(), 500 * t + i + 1));
    });
  }
}

TEST_P(Backend, WorksInAForkedChild) {
  if (!device_->uses_host_memory()) GTEST_SKIP() << "GPU drivers do not survive a fork";
  const auto reversal = load_reversal();
  ASSERT_TRUE(chain_is_right(*reversal, 1000));
  const pid_t child = fork();
  if (child == 0)
    _exit(chain_is_right(*reversal, 1000) && chain_is_right(*load_reversal(), 9) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_P(Backend, FailuresAreErrorsAndLeaveItUsable) {
  EXPECT_THROW(device_->compile("not a kernel"), Error);
  EXPECT_THROW(device_->load("not a binary"), Error);
  try {
    device_->allocate(std::int64_t{1} << 60, Placement::device);
    ADD_FAILURE() << "an exabyte was allocated";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::memory);
  }
  EXPECT_TRUE(chain_is_right(*load_reversal(), 10));
}

TEST_P(Backend, MemoryIsAligned) {
  for (const std::int64_t bytes : {0, 1, 1000, 3 << 20, 3 << 20, 5 << 20}) {
    EXPECT_EQ(
        std::bit_cast<std::uintptr_t>(device_->allocate(bytes, Placement::device).get()) % 256, 0U);
  }
}

/// Every upper half, with lower halves at and around the ties of f16 and bf16.
std::vector<float> floats_of_every_magnitude() {
  std::vector<float> values;
  for (std::uint32_t upper = 0; upper <= 0xFFFF; ++upper) {
    for (const std::uint32_t lower :
         {0U, 0x1000U, 0x3000U, 0x7FFFU, 0x8000U, 0x8001U, upper * 40503U & 0xFFFFU, 0xFFFFU}) {
      values.push_back(std::bit_cast<float>(upper << 16U | lower));
    }
  }
  return values;
}

bool same(Scalar a, Scalar b) {
  return a == b || (std::isnan(a.to_double()) && std::isnan(b.to_double()));
}

TEST_P(Backend, HalvesConvertExactly) {
  const std::vector<float> singles = floats_of_every_magnitude();
  std::vector<std::uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  for (const DType half : {DType::f16, DType::bf16}) {
    const auto narrowed =
        map<std::uint16_t>(singles, DType::f32, half, [&](Value x) { return cast(x, half); });
    for (std::size_t i = 0; i < singles.size(); ++i) {
      ASSERT_TRUE(same({half, narrowed[i]}, Scalar::of(half, singles[i])))
          << cat(half, ' ', singles[i]);
    }
    const auto widened =
        map<std::uint32_t>(halves, half, DType::f32, [](Value x) { return cast(x, DType::f32); });
    for (const std::uint16_t bits : halves) {
      ASSERT_TRUE(same({DType::f32, widened[bits]}, Scalar{half, bits}.cast(DType::f32)))
          << cat(half, ' ', bits);
    }
  }
}

/// The error in units of the last place. Where the exact result rounds to a limit, nothing else
/// will do.
double ulps(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) == std::isnan(actual) ? 0 : INFINITY;
  if (std::isinf(rounded) || exact == 0 || std::abs(exact) == 1)
    return actual == rounded ? 0 : INFINITY;
  return std::abs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

TEST_P(Backend, HotMathsIsWithinAFewUlps) {
  const std::vector<float> in = floats_of_every_magnitude();
  // WebGPU may flush subnormals to zero, those of intermediate values too.
  const bool flushes = device_->target().language == Target::Language::wgsl;
  for (const auto& [fn, bound] : {std::pair{Fn::exp, 2},
                                  {Fn::log, 2},
                                  {Fn::sigmoid, 4},
                                  {Fn::tanh, 6},
                                  {Fn::erf, 6},
                                  {Fn::expm1, 2},
                                  {Fn::log1p, 2},
                                  {Fn::sin, 3},
                                  {Fn::cos, 3}}) {
    const auto out = map<float>(in, DType::f32, DType::f32,
                                [&](Value x) { return kernel::apply(fn, {x}, device_->target()); });
    std::pair<double, float> worst;
    for (std::size_t i = 0; i < in.size(); ++i) {
      const double exact =
          reference::apply(fn, std::array{Scalar::of(DType::f64, in[i])}).to_double();
      const auto is_tiny = [](double x) { return x != 0 && std::abs(x) < 0x1p-100; };
      if (flushes && (is_tiny(in[i]) || is_tiny(exact))) continue;
      worst = std::max(worst, {ulps(out[i], exact), in[i]});
    }
    EXPECT_LE(worst.first, bound) << cat(fn, '(', worst.second, ')');
    if (fn == Fn::exp || fn == Fn::expm1 || fn == Fn::log || fn == Fn::log1p) continue;
    EXPECT_TRUE(std::ranges::none_of(out, [](float y) { return std::abs(y) > 1; }))
        << cat(fn, " passes 1");
  }
}

INSTANTIATE_TEST_SUITE_P(, Backend, kDevices, name_by_device);
// The second device of the Level Zero test driver is a discrete one.
INSTANTIATE_TEST_SUITE_P(Second, Backend, testing::Values("oneapi:1"),
                         [](const auto&) { return "oneapi"; });

}  // namespace
}  // namespace treadle::test
