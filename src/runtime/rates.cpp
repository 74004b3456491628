#include "runtime/rates.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "kernel/builder.h"
#include "runtime/context.h"

namespace treadle {
namespace {

using kernel::Builder;
using kernel::Memory;
using kernel::Value;
using kernel::Variable;

constexpr int kRepeats = 5;
/// Independent sums, enough to keep any core's pipelines full.
constexpr int kChains = 12;
/// Several times the largest caches.
constexpr std::int64_t kStreamBytes = std::int64_t{1} << 29;
constexpr std::int64_t kLeastCachedBytes = std::int64_t{1} << 19;

/// A launch that fills the device.
struct Grid {
  explicit Grid(const Target& target)
      : workgroups(target.cores * 8),
        threads(target.is_gpu() ? 256 : 1),
        lanes(target.vector_bytes / 4) {}

  std::int64_t elements() const { return std::int64_t{workgroups} * threads * lanes; }

  int workgroups;
  int threads;
  int lanes;
};

/// Updates each chain `steps` times, and stores their sum so that no work can be dropped. `update`
/// gets the chain's value and a position in buffer 0 that no other step, chain or thread has.
template <class Update>
kernel::Launch chains_kernel(const Grid& grid, const Dim& steps, const Update& update) {
  Builder b(DType::i64);
  const Dim group = b.workgroups(grid.workgroups, grid.threads);
  const Dim lane = b.thread() * grid.lanes + b.lane(grid.lanes);
  const std::int64_t row = std::int64_t{grid.threads} * grid.lanes;
  const auto input = b.buffer(0, Memory::Kind::input, DType::f32);
  const auto load = [&](const Dim& step, int chain) {
    return b.load(input, ((group * steps + step) * kChains + chain) * row + lane, b.always());
  };

  std::vector<Variable> chains(kChains);
  for (int i = 0; i < kChains; ++i) {
    chains[i] = b.variable(b.load(input, i * row + lane, b.always()));
  }
  b.loop(
      steps,
      [&](const Dim& step) {
        for (int i = 0; i < kChains; ++i) {
          chains[i].set(update(chains[i].get(), [&] { return load(step, i); }));
        }
      },
      /*unroll=*/4);
  Value sum = chains[0].get();
  for (int i = 1; i < kChains; ++i) sum = sum + chains[i].get();
  b.store(b.buffer(1, Memory::Kind::output, DType::f32), group * row + lane, b.always(), sum);
  return b.finish();
}

/// Times a kernel whose loop takes any number of steps.
class Trial {
 public:
  template <class Update>
  Trial(std::shared_ptr<Device> device, std::span<void* const> slots, const Update& update)
      : device_(std::move(device)),
        slots_(slots),
        launch_(chains_kernel(Grid(device_->target()), Dim::symbol(kSteps, {1, 1 << 20}), update)) {
    const kernel::Kernel* kernel = &launch_.kernel;
    compiled_ = load_kernels(device_, {&kernel, 1});
  }

  /// The best of the launches in about `patience` seconds, so that some escape other processes.
  double least_seconds(std::int64_t steps, double patience) const {
    Command command{compiled_[0]->loaded.get(), launch_.workgroups.value(), launch_.kernel.threads};
    command.scalars = evaluate(launch_.scalars, {{kSteps, steps}});
    for (const int tag : launch_.buffers) command.buffers.push_back({tag});
    const auto recording = device_->record(std::vector(kRepeats, command));
    double least = std::numeric_limits<double>::infinity();
    using Clock = std::chrono::steady_clock;
    const auto end = Clock::now() + std::chrono::duration<double>(patience);
    do {
      least = std::min(least, std::ranges::min(recording->profile(slots_)));
    } while (Clock::now() < end);
    return least;
  }

 private:
  static constexpr const char* kSteps = "steps";

  std::shared_ptr<Device> device_;
  std::span<void* const> slots_;
  kernel::Launch launch_;
  CompiledKernels compiled_;
};

/// Reads ever larger buffers, and keeps the rates that beat main memory's.
void measure_caches(const Trial& reading, std::int64_t step_bytes, DeviceRates& rates) {
  std::int64_t steps = std::max<std::int64_t>(kLeastCachedBytes / step_bytes, 1);
  for (; steps * step_bytes < kStreamBytes / 4; steps *= 2) {
    const std::int64_t size = steps * step_bytes;
    const double rate = static_cast<double>(size) / reading.least_seconds(steps, 0.01);
    // A small buffer is no slower to read than a large one: its time was that of the launch.
    for (DeviceRates::Cached& smaller : rates.cached) smaller.bytes = std::max(smaller.bytes, rate);
    rates.cached.push_back({size, rate});
  }
  std::erase_if(rates.cached, [&](const auto& cached) { return cached.bytes < 1.1 * rates.bytes; });
}

/// How many times faster than f32 arithmetic the target's matrix instructions are at best.
double matrix_speedup(const Target& target) {
  switch (target.matrix) {
    case Target::Matrix::quad: return 14;
    case Target::Matrix::subgroup: return 8;
    default: return 1;
  }
}

/// The same for bytes, of which an instruction multiplies two or four in the place of a float.
double byte_speedup(const Target& target) {
  if (target.matrix != Target::Matrix::none) return 2 * matrix_speedup(target);
  switch (target.byte_dot) {
    case Target::ByteDot::none: return 1;
    case Target::ByteDot::pairs: return 2;
    default: return 4;
  }
}

}  // namespace

DeviceRates measure_rates(const std::shared_ptr<Device>& device) {
  const Grid grid(device->target());
  const std::shared_ptr<void> input = allocate(*device, kStreamBytes, "a test of bandwidth");
  const std::shared_ptr<void> output = allocate(*device, grid.elements() * 4, "a test of speed");
  // Pages that were never written would all be read from one page of zeros.
  const std::vector<std::byte> filler(std::size_t{1} << 22U, std::byte{0x3c});
  for (std::int64_t at = 0; at < kStreamBytes; at += std::ssize(filler)) {
    device->upload(input.get(), at, filler);
  }
  const std::array slots{input.get(), output.get()};
  const std::int64_t step_elements = grid.elements() * kChains;
  const Target& target = device->target();
  DeviceRates rates;

  const Trial computing(device, slots, [](Value chain, const auto& /*load*/) {
    return fma(chain, chain.like(0.999), chain.like(0.001));
  });
  std::int64_t steps = target.is_gpu() ? 1 << 13 : 1 << 16;
  rates.flops =
      static_cast<double>(2 * step_elements * steps) / computing.least_seconds(steps, 0.1);
  rates.narrow_flops = rates.flops * matrix_speedup(target);
  rates.bf16_flops = target.bf16_dot ? 2 * rates.flops : rates.narrow_flops;
  rates.int8_flops = rates.flops * byte_speedup(target);

  const Trial reading(device, slots, [](Value chain, const auto& load) { return chain + load(); });
  steps = kStreamBytes / 4 / step_elements;
  rates.bytes = static_cast<double>(4 * step_elements * steps) / reading.least_seconds(steps, 0.1);
  measure_caches(reading, 4 * step_elements, rates);
  return rates;
}

}  // namespace treadle
