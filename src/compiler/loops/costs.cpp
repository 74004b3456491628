#include "compiler/loops/costs.h"

#include <algorithm>
#include <cmath>

namespace treadle::loops {
namespace {

constexpr double kSetUp = 400;  ///< For each operation of the body.

struct Machine {
  double latency;    ///< Of an operation.
  double lanes;      ///< That one core works on at once.
  double rate;       ///< How many operations it starts on all of those in a cycle.
  double bandwidth;  ///< Of one core, in bytes.
  double launch;     ///< From the end of a kernel to the work of the next.
  double cores;
};

Machine machine_of(const Target& target) {
  if (target.is_gpu()) return {6, 128, 0.5, 13, 4000, static_cast<double>(target.cores)};
  return {3.5, target.vector_bytes / 4.0, 2, 6, 1500, static_cast<double>(target.cores)};
}

/// One kernel of `steps` steps in each of `lanes` lanes.
double time_of(const Machine& machine, const Effort& effort, double steps, double lanes) {
  const double groups = std::ceil(lanes / machine.lanes);
  const double cores = std::min(groups, machine.cores);
  const double issue = (effort.operations + 2 * effort.streams) / machine.rate * groups / cores;
  const double memory = (effort.bytes_read + effort.bytes_written) * lanes / machine.bandwidth /
                        std::min(2 * cores, machine.cores);
  return machine.launch + steps * std::max({effort.chain * machine.latency, issue, memory});
}

std::int64_t chunk_for(double elements, const Target& target) {
  if (target.is_gpu()) {
    return 32 * std::clamp<std::int64_t>(std::llround(elements / target.cores / 512 / 32), 1, 16);
  }
  // An odd number of cache lines, so that the chunks of a vector fall in different sets.
  return 16 * (std::clamp<std::int64_t>(std::llround(std::ceil(elements / target.cores / 128 / 16)),
                                        2, 16) |
               1);
}

}  // namespace

bool has_few_lanes(const LaneLoop& loop, const Target& target) {
  return loop.body.guards().example(product(loop.lanes)) <
         (target.is_gpu() ? 32 * target.cores : 4);
}

DType wide_type(DType dtype, const Target& target) {
  const bool has_f64 = target.language == Target::Language::wgsl
                           ? target.wgsl.f64
                           : target.language != Target::Language::spirv;
  return is_float(dtype) && has_f64 ? DType::f64 : compute_type(dtype);
}

std::int64_t choose_chunk(const LaneLoop& loop, const Affine& affine, const Target& target) {
  Guards& guards = loop.body.guards();
  const Machine machine = machine_of(target);
  const Effort effort(loop);
  const auto lanes = static_cast<double>(guards.example(product(loop.lanes)));
  const auto gains = [&](double steps) {
    const auto chunk = static_cast<double>(chunk_for(steps * lanes, target));
    const double chunks = std::ceil(steps / chunk);
    const double turning = !target.is_gpu() && lanes < machine.lanes ? 3 * effort.streams : 0;
    Effort last = effort;
    last.operations += turning;
    // The more kernels also take time to compile, which a large body must earn back.
    double time =
        time_of(machine, last, chunk, chunks * lanes) + machine.launch + kSetUp * effort.operations;
    for (const Stage& stage : affine.stages) {
      Effort summary = effort;
      const double share =
          static_cast<double>(stage.size()) / static_cast<double>(loop.states.size());
      summary.operations *= 1.5 * share * (stage.varies ? 1 + stage.colour_count() : 1);
      if (!stage.inputs.empty())
        summary.operations = 2.0 * stage.size() * static_cast<double>(stage.inputs.size());
      summary.operations += turning;
      summary.bytes_written = 0;
      const double entries = stage.size() * stage.colour_count();
      // The loop from chunk to chunk is cut in its turn, if it is long.
      time += time_of(machine, summary, chunk, chunks * lanes) + 2 * machine.launch +
              std::min(chunks, 4 * chunk) * (20 + entries / machine.rate);
    }
    return chunks >= 4 && 1.25 * time < time_of(machine, effort, steps, lanes);
  };
  // A guard at the length where the choice flips has a program compiled for the other side too.
  constexpr std::int64_t kLongest = std::int64_t{1} << 24;
  const std::int64_t length = guards.example(loop.length);
  const bool chosen = gains(static_cast<double>(length));
  std::int64_t flip = chosen ? length : 2 * length;
  if (chosen) {
    while (gains(static_cast<double>(flip / 2))) flip /= 2;  // NOLINT(bugprone-integer-division)
  } else {
    while (flip < kLongest && !gains(static_cast<double>(flip))) flip *= 2;
    if (flip >= kLongest) return 0;
  }
  return guards.less(loop.length, flip) ? 0
                                        : chunk_for(static_cast<double>(length) * lanes, target);
}

}  // namespace treadle::loops
