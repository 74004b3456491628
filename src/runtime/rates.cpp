#include "runtime/rates.h"

#include <algorithm>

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
kernel::Launch chains_kernel(const Grid& grid, std::int64_t steps, const Update& update) {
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

double least_seconds(const std::shared_ptr<Device>& device, const kernel::Launch& launch,
                     std::span<void* const> slots) {
  const kernel::Kernel* kernel = &launch.kernel;
  const CompiledKernels compiled = load_kernels(device, {&kernel, 1});
  Command command{compiled[0]->loaded.get(), launch.workgroups.value(), kernel->threads};
  for (const int tag : launch.buffers) command.buffers.push_back({tag});
  const std::unique_ptr<Recording> recording = device->record({command});
  std::vector<double> seconds(kRepeats);
  for (double& time : seconds) time = recording->profile(slots).front();
  return std::ranges::min(seconds);
}

/// How many times faster than f32 arithmetic the target's matrix instructions are at best.
double matrix_speedup(const Target& target) {
  switch (target.matrix) {
    case Target::Matrix::quad: return 14;
    case Target::Matrix::subgroup: return 8;
    default: return target.bf16_dot ? 2 : 1;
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
  const auto rate = [&](std::int64_t steps, double per_element, const auto& update) {
    const std::vector<void*> slots{input.get(), output.get()};
    const double seconds = least_seconds(device, chains_kernel(grid, steps, update), slots);
    return per_element * static_cast<double>(grid.elements() * kChains * steps) / seconds;
  };

  const std::int64_t arithmetic_steps = device->target().is_gpu() ? 1 << 13 : 1 << 18;
  const double flops = rate(arithmetic_steps, 2, [](Value chain, const auto& /*load*/) {
    return fma(chain, chain.like(0.999), chain.like(0.001));
  });
  const std::int64_t stream_steps = kStreamBytes / 4 / kChains / grid.elements();
  const double bytes =
      rate(stream_steps, 4, [](Value chain, const auto& load) { return chain + load(); });
  return {flops, flops * matrix_speedup(device->target()), bytes};
}

}  // namespace treadle
