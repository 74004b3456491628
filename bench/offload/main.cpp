// Times the kernels of examples/offload beside a baseline, after checking that both agree.
// Arguments, if any, name the examples to run.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <thread>

#include "baseline.h"
#include "kernels.h"

namespace {

using baseline::kDevice;
using treadle::Memory;
using Call = std::function<void()>;

/// Both sides write `result`, so that they differ in nothing but their code.
struct Work {
  Memory result;
  Call ours;
  Call theirs;
};

/// Small whole numbers, on which float arithmetic is exact in any order.
template <class T = float>
Memory random_memory(int count, unsigned limit = 16) {
  static std::minstd_rand generator(1);
  std::vector<T> numbers(count);
  for (T& number : numbers) number = static_cast<T>(generator() % limit);
  return Memory::of(numbers, kDevice);
}

template <class T = float>
T* data(const Memory& memory) {
  return static_cast<T*>(memory.data());
}

Work saxpy(int n) {
  const Memory x = random_memory(n);
  const Memory y = random_memory(n);
  return {y, [=] { example::saxpy(kDevice, n, 2.0F, x, y); },
          [n, in = data(x), out = data(y)] { baseline::saxpy(n, 2.0F, in, out); }};
}

Work stencil(int n) {
  const Memory x = random_memory(n * n);
  const Memory y = random_memory(n * n);
  return {y, [=] { example::stencil(kDevice, n, n, x, y); },
          [n, in = data(x), out = data(y)] { baseline::stencil(n, n, in, out); }};
}

Work histogram(int n) {
  const Memory x = random_memory<std::uint8_t>(n, 256);
  const Memory y = random_memory<int>(256);
  return {y, [=] { example::histogram(kDevice, n, x, y); },
          [n, in = data<std::uint8_t>(x), out = data<int>(y)] { baseline::histogram(n, in, out); }};
}

Work reduction(int n) {
  const Memory x = random_memory(n);
  const Memory y = random_memory(static_cast<int>(example::Striped::workgroups(n)));
  return {y, [=] { example::reduce(kDevice, n, x, y); },
          [n, in = data(x), out = data(y)] { baseline::reduce(n, in, out); }};
}

Work matmul(int n) {
  const Memory a = random_memory(n * n);
  const Memory b = random_memory(n * n);
  const Memory c = random_memory(n * n);
  return {c, [=] { example::matmul(kDevice, n, n, n, a, b, c); },
          [n, left = data(a), right = data(b), out = data(c)] {
            baseline::matmul(n, n, n, left, right, out);
          }};
}

struct Row {
  const char* name;
  Work (*make)(int size);
  int cpu_size;
  int gpu_size;
};
constexpr std::array kRows{
    Row{"saxpy", saxpy, 1 << 24, 1 << 26}, Row{"stencil", stencil, 4096, 8192},
    Row{"histogram", histogram, 1 << 24, 1 << 27}, Row{"reduction", reduction, 1 << 24, 1 << 26},
    Row{"matmul", matmul, 1024, 2048}};

template <class T>
bool agree(const Work& work) {
  const std::vector<T> before = work.result.to_vector<T>();
  work.ours();
  const std::vector<T> ours = work.result.to_vector<T>();
  work.result.write(before);
  work.theirs();
  return ours != before && ours == work.result.to_vector<T>();
}

/// The median seconds of a call on each side, over rounds in which they take turns.
std::array<double, 2> time(const Work& work, int rounds, int calls, bool wait) {
  using Clock = std::chrono::steady_clock;
  std::array<std::vector<double>, 2> samples;
  for (int turn = 0; turn < 2 * rounds; ++turn) {
    const Call& call = turn % 2 == 0 ? work.ours : work.theirs;
    // The other side's threads spin for a while after their work.
    if (!baseline::kQueues) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    call();
    treadle::synchronize(kDevice);
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < calls; ++i) call();
    if (wait) treadle::synchronize(kDevice);
    const std::chrono::duration<double> taken = Clock::now() - start;
    samples.at(turn % 2).push_back(taken.count() / calls);
  }
  for (std::vector<double>& side : samples) std::ranges::sort(side);
  return {samples[0][rounds / 2], samples[1][rounds / 2]};
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<std::string_view> wanted(arguments + 1, arguments + count);
  const bool gpu = baseline::kQueues;
  std::printf("%-10s %10s %12s %12s %9s", "µs", "size", "Treadle", baseline::kName, "speed-up");
  std::puts(gpu ? "   launch: Treadle  CUDA C++" : "");
  double logarithms = 0;
  int rows = 0;
  for (const Row& row : kRows) {
    if (!wanted.empty() && std::ranges::count(wanted, row.name) == 0) continue;
    const int size = gpu ? row.gpu_size : row.cpu_size;
    const Work work = row.make(size);
    const bool floats = work.result.descriptor().dtype() == treadle::DType::f32;
    if (!(floats ? agree<float>(work) : agree<int>(work))) {
      std::fprintf(stderr, "%s: the results differ\n", row.name);
      return 1;
    }
    const auto [ours, theirs] = time(work, 9, gpu ? 20 : 2, /*wait=*/true);
    std::printf("%-10s %9d %12.1f %12.1f %9.3f", row.name, size, ours * 1e6, theirs * 1e6,
                theirs / ours);
    if (gpu) {  // The host's time to queue a tiny launch.
      const auto [our_launch, their_launch] = time(row.make(8), 41, 200, /*wait=*/false);
      std::printf(" %17.2f %9.2f", our_launch * 1e6, their_launch * 1e6);
    }
    std::puts("");
    logarithms += std::log(theirs / ours);
    ++rows;
  }
  if (rows > 1) std::printf("geometric mean of the speed-ups: %.3f\n", std::exp(logarithms / rows));
  return rows > 0 ? 0 : 2;
} catch (const treadle::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
