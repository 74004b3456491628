// Chooses how a cell is spread over a GPU.

#include <algorithm>
#include <cmath>

#include "compiler/loops/persistent/exchange.h"

namespace treadle::loops::persistent {
namespace {

constexpr int kRegisters = 65536;
constexpr int kMostThreadRegisters = 255;
constexpr int kMostClustered = 8;

/// What a plan asks of one workgroup.
struct Load {
  Load(const Plan& plan, const Cell& cell)
      : threads(plan.units / plan.parts * plan.shares), warps((threads + 127) / 128) {
    for (const Cell::Board& board : cell.boards) {
      bytes += 2 * Exchange::pitch(plan, board) * plan.rows * byte_width(board.dtype) + 64;
      posted += plan.units * std::ssize(board.pieces) * plan.rows;
      weights += plan.depth(board) / plan.shares * std::ssize(board.weights);
      reads += board.sums() > 0 ? plan.depth(board) / plan.depth_step * plan.rows : 0;
      sums += board.sums();
      words = std::max(words, byte_width(board.dtype) / 4);
    }
    registers = (36 + sums * plan.rows + 3 * std::ssize(cell.leaves)) * words;
  }

  std::int64_t threads;
  std::int64_t warps;  ///< For each of a core's four schedulers.
  std::int64_t bytes = 256;
  std::int64_t posted = 0;
  // The rest are for one thread.
  std::int64_t weights = 0;
  std::int64_t reads = 0;
  std::int64_t registers = 0;  ///< Besides those of the weights.
  std::int64_t sums = 0;
  int words = 1;  ///< Registers for a number.
};

/// The constants are fitted to some forty plans of LSTMs and GRUs on an H100.
double microseconds(const Plan& plan, const Load& load, const Demand& demand,
                    const Target& target) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const Cell& cell = demand.cell;
  const double halvings = std::log2(plan.shares);
  const double shuffles = real(load.sums) * (plan.rows - 1 + halvings - std::log2(plan.rows));
  const double issued =
      real(load.weights * plan.rows * load.words + load.reads + cell.cost()) + 3 * shuffles;
  const double reading = real(load.threads) / 32 * (2 * real(load.reads) + shuffles);
  const double streamed = real((load.weights - plan.resident) * load.threads * demand.weight_bytes);

  // Cycles: those in which a core is busy, and those that it could spend on another workgroup.
  double busy = std::hypot(real(load.warps) * issued, reading) + streamed / 24;
  double waiting = 2.0 * cell.cost() + cell.last_level * (80 + 25 * halvings) +
                   (load.warps == 1 ? issued / 2 : 0);
  const std::int64_t registers =
      (load.registers + std::int64_t{plan.resident} * load.words) * load.warps * 128;
  std::int64_t residents = std::clamp<std::int64_t>(kRegisters / registers, 1, 4);
  int cores = target.cores;
  if (plan.clustered) {
    waiting += 150 * cell.last_level;
    busy += real(load.posted) / 4;
    // The parts of a workgroup must be neighbours, which leaves some cores out.
    if (plan.parts > 2) cores = cores * 10 / 11;
  } else if (plan.parts > 1) {
    const double rounds = std::ceil(real(load.posted) / real(load.threads) / kMostPolled);
    waiting += (650 + 3.0 * plan.parts) * cell.last_level + 500 * (rounds - 1);
    busy += real(load.posted) / 3;
    residents = 1;
  }
  const Dim turns = ceil_div(ceil_div(demand.rows, plan.rows), std::max(cores / plan.parts, 1));
  return (real(turns.value()) * busy + real(ceil_div(turns, residents).value()) * waiting) / 1750;
}

/// Completes a plan of which the parts, shares and rows are set. Returns whether it fits.
bool fit(Plan& plan, const Demand& demand, const Target& target) {
  const Cell& cell = demand.cell;
  const std::int64_t own =
      round_up(ceil_div(cell.units, plan.parts), target.subgroup / plan.shares).value();
  plan.units = own * plan.parts;
  plan.depth_step = kChunk * plan.shares;
  if (own * plan.shares > target.max_threads || plan.units - own >= cell.units ||
      (cell.sharing && *cell.sharing % plan.rows != 0)) {
    return false;
  }
  const Load load(plan, cell);
  const std::int64_t limit =
      std::min<std::int64_t>(kRegisters / 128 / load.warps / 8 * 8, kMostThreadRegisters);
  if (load.bytes > target.workgroup_bytes || load.registers > limit) return false;
  plan.resident = static_cast<int>(std::min((limit - load.registers) / load.words, load.weights));
  plan.teams = static_cast<int>(
      std::min<std::int64_t>(ceil_div(demand.rows, plan.rows).value(), target.cores / plan.parts));
  plan.microseconds = microseconds(plan, load, demand, target);
  return true;
}

/// Whether the device would end the kernel's loops before their time.
bool repeats_too_often(const Plan& plan, const Cell& cell, const Target& target) {
  if (target.wgsl.max_iterations == 0) return false;
  std::int64_t each_step = 1;
  for (const Cell::Board& board : cell.boards) each_step += plan.depth(board) / plan.depth_step;
  return !cell.terms.guards().less(cell.length * each_step, target.wgsl.max_iterations / 2);
}

}  // namespace

std::optional<Plan> plan_threads(const Demand& demand, const Target& target) {
  std::optional<Plan> best;
  const bool cores_can_talk = target.language == Target::Language::cuda &&
                              std::ranges::all_of(demand.cell.boards, [](const Cell::Board& board) {
                                return board.dtype == DType::f32;
                              });
  const int most_parts = cores_can_talk ? target.cores : 1;
  for (int parts = 1; parts <= most_parts; ++parts) {
    const bool clustered =
        parts > 1 && parts <= kMostClustered && target.matrix == Target::Matrix::quad;
    for (int shares = 1; shares <= target.subgroup; shares *= 2) {
      for (int rows = 1; rows <= shares && rows < 2 * demand.rows; rows *= 2) {
        Plan plan{.parts = parts, .rows = rows, .shares = shares, .clustered = clustered};
        if (fit(plan, demand, target) && (!best || plan.microseconds < best->microseconds))
          best = plan;
      }
    }
  }
  return best && repeats_too_often(*best, demand.cell, target) ? std::nullopt : best;
}

}  // namespace treadle::loops::persistent
