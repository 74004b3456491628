// Chooses block sizes and pipelines for GPU products.

#include "tiles/thread_plan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "device/choices.h"
#include "tiles/thread_choices.h"

namespace treadle::kernel {
namespace {

using enum Target::Matrix;

/// A block, and the subgroups along its rows, columns and depth.
struct Form {
  Target::Matrix matrix;
  int rows, columns, row_groups, column_groups, depth_groups;
};

// clang-format off
constexpr auto kForms = std::to_array<Form>({
    {quad, 128, 256, 8, 1, 1}, {quad, 128, 192, 8, 1, 1}, {quad, 128, 128, 4, 1, 1},
    {quad, 128, 96, 8, 1, 1},  {quad, 256, 64, 8, 1, 1},  {quad, 64, 128, 4, 1, 1},
    {quad, 128, 64, 8, 1, 1},  {quad, 128, 64, 4, 1, 1},  {quad, 128, 32, 8, 1, 1},
    {quad, 64, 96, 4, 1, 1},   {quad, 64, 64, 4, 1, 1},   {quad, 64, 32, 4, 1, 1},
    {quad, 64, 16, 4, 1, 1},   {quad, 128, 128, 8, 1, 1},

    {subgroup, 128, 128, 2, 4, 1}, {subgroup, 128, 64, 4, 2, 1}, {subgroup, 64, 64, 2, 2, 1},
    {subgroup, 64, 32, 4, 1, 1},   {subgroup, 32, 32, 1, 1, 4},  {subgroup, 32, 16, 1, 1, 4},
    {subgroup, 16, 32, 1, 1, 4},   {subgroup, 16, 16, 1, 1, 4},

    {none, 128, 128, 2, 4, 1}, {none, 128, 64, 4, 2, 1}, {none, 64, 64, 2, 2, 1},
    {none, 32, 32, 1, 1, 4},   {none, 16, 16, 1, 1, 4},  {none, 128, 32, 4, 1, 1},
    {none, 64, 32, 4, 1, 1},   {none, 128, 64, 2, 2, 1}, {none, 256, 128, 2, 4, 1},
});
// clang-format on

/// What each `Target::Matrix` needs and gives.
struct Unit {
  int spare_registers;  ///< For a thread, besides its sums.
  double rate;          ///< Multiply-adds of a core in a microsecond.
};
constexpr std::array<Unit, 3> kUnits{{{96, 0.16e6}, {64, 0.84e6}, {48, 5.5e6}}};

constexpr int kMostThreadRegisters = 255;
/// The workgroup memory that the driver keeps for itself.
constexpr int kReservedBytes = 1024;
constexpr int kMostStages = 12;
constexpr int kMailboxBytes = 8 * kMostStages;
/// A chain waits for memory in every round, so a core should hold two at least.
constexpr std::int64_t kChainBytes = 113 << 10;

const Unit& unit_of(const ThreadPlan& plan) { return kUnits.at(static_cast<int>(plan.matrix)); }
std::int64_t blocks_of(std::int64_t size, std::int64_t block) { return (size + block - 1) / block; }
int padded(std::int64_t size, int unit) { return static_cast<int>(blocks_of(size, unit) * unit); }

Target::Matrix best_matrix(DType factors, const Target& target) {
  return compute_type(factors) != factors ? target.matrix : none;
}

/// The launch's workgroups, counting each part.
std::int64_t blocks(const ThreadPlan& plan, const ProductSizes& sizes) {
  return sizes.batch * blocks_of(sizes.rows, plan.rows) * blocks_of(sizes.columns, plan.columns) *
         plan.parts;
}

std::int64_t steps(const ThreadPlan& plan, const ProductSizes& sizes) {
  return blocks_of(std::max<std::int64_t>(sizes.depth, 1), std::int64_t{plan.depth} * plan.parts);
}

int sums_per_thread(const ThreadPlan& plan) {
  return plan.rows * plan.columns * plan.depth_groups / plan.threads();
}

/// The 16-byte pieces of the right factor that a thread brings in for each slab.
int pieces_per_thread(const ThreadPlan& plan, const ProductSizes& sizes) {
  return plan.columns * plan.depth * byte_width(sizes.factors) / 16 / plan.threads();
}

/// Whether the copy engine pays. It takes longer to start than the threads' own copies do.
bool is_large(const ProductSizes& sizes) {
  return sizes.batch == 1 && sizes.depth >= 512 &&
         sizes.rows * sizes.columns >= (std::int64_t{1} << 31) / sizes.depth;
}

/// Whether the slab's depth and the parts suit the product at all.
bool is_sensible(const ThreadPlan& plan, const ProductSizes& sizes, const Target& target) {
  const int line = 128 / byte_width(sizes.factors);
  if (plan.depth < 16 * (plan.matrix == none ? 1 : plan.depth_groups)) return false;
  if (plan.depth < line && sizes.depth > std::int64_t{3} * plan.depth) return false;
  if (plan.depth > line && sizes.depth < plan.depth) return false;
  // Decoding is bound by the cores' arithmetic, and larger clusters would leave some of them out.
  if (sizes.decodes && plan.parts > 2) return false;
  // Parts came with quad products.
  return plan.parts == 1 || (target.matrix == quad && compute_type(sizes.factors) == DType::f32 &&
                             blocks(plan, sizes) <= std::int64_t{2} * target.cores &&
                             sizes.depth >= std::int64_t{2} * plan.parts * plan.depth);
}

/// Gives `plan` as many stages as fit beside the other residents. Returns whether that is enough.
bool fit(ThreadPlan& plan, const ProductSizes& sizes, const Target& target) {
  const int sum_bytes = std::max(byte_width(sizes.factors), 4);
  const int registers = sums_per_thread(plan) * sum_bytes / 4 + unit_of(plan).spare_registers +
                        (sizes.decodes ? 8 * pieces_per_thread(plan, sizes) : 0);
  if (registers > std::min(kRegisters / plan.threads() / plan.residents, kMostThreadRegisters)) {
    return false;
  }
  const std::int64_t room = (target.workgroup_bytes + kReservedBytes) / plan.residents -
                            kReservedBytes - (plan.boxes ? kMailboxBytes : 0);
  const int share_bytes = plan.depth_groups * plan.rows * (plan.columns + 8) * sum_bytes;
  const int slab_bytes = (plan.rows + plan.columns) * plan.depth * byte_width(sizes.factors);
  const std::int64_t wanted = std::max<std::int64_t>(steps(plan, sizes), 2);
  plan.stages = static_cast<int>(std::min<std::int64_t>({room / slab_bytes, wanted, kMostStages}));
  return plan.stages >= std::min<std::int64_t>(wanted, 3) && share_bytes <= room;
}

}  // namespace

ProductSizes example_sizes(const ProductShape& shape, const Guards& guards) {
  return {guards.example(shape.batch),
          guards.example(shape.rows),
          guards.example(shape.columns),
          guards.example(product(shape.depth)),
          shape.factors,
          shape.epilogue,
          shape.terms,
          shape.decodes};
}

ProductSizes typical_sizes(const ProductShape& shape, Guards& guards) {
  ProductSizes sizes = example_sizes(shape, guards);
  const Dim rows = shape.batch * shape.rows;
  // Rows that can never be many, as in a prompt's chunks, are not worth a second program.
  if (rows.is_constant() || rows.range().max < 1024) return sizes;
  for (const int limit : {256, 1024, 4096, 16384}) {
    if (!guards.less(rows, limit)) continue;
    if (shape.rows.is_constant()) {
      sizes.batch = blocks_of(limit / 2, sizes.rows);
    } else {
      sizes.rows = blocks_of(limit / 2, sizes.batch);
    }
    break;
  }
  return sizes;
}

std::vector<ThreadPlan> product_plans(const ProductSizes& sizes, const Target& target) {
  if (!target.async_copies) return register_fed_plans(sizes, target);
  const Target::Matrix best = best_matrix(sizes.factors, target);
  const int line = 128 / byte_width(sizes.factors);
  std::vector<ThreadPlan> plans;
  for (const Form& form : kForms) {
    const bool below_quads = best == quad && form.matrix == subgroup && form.rows < 64;
    if (form.matrix != best && !below_quads) continue;
    ThreadPlan plan{.matrix = form.matrix,
                    .rows = form.rows,
                    .columns = form.columns,
                    .row_groups = form.row_groups,
                    .column_groups = form.column_groups,
                    .depth_groups = form.depth_groups,
                    // With few rows, each weight is read about once, and so from far away.
                    .prefetches = sizes.batch * sizes.rows <= 256,
                    .rows_vary_first = sizes.rows < sizes.columns,
                    .boxes = form.matrix == quad && is_large(sizes)};
    for (const int depth : {line, 2 * line, 4 * line, line / 2}) {
      plan.depth = depth;
      for (const int parts : {1, 2, 3, 4, 6, 8}) {
        plan.parts = parts;
        if (!is_sensible(plan, sizes, target)) continue;
        for (plan.residents = 1; plan.residents <= 4; ++plan.residents) {
          if (fit(plan, sizes, target)) plans.push_back(plan);
        }
      }
    }
  }
  return plans;
}

// The constants are fitted to some 2,500 timings of plans on an H100 and an H200, over products and
// convolutions of all sizes. They rank plans; they are not the hardware's own figures.
double microseconds(const ThreadPlan& plan, const ProductSizes& sizes, const Target& target) {
  if (!plan.copies) return register_fed_microseconds(plan, sizes, target);
  // The parts of a workgroup must be neighbours, in one of the clusters of about 16 cores, which
  // leaves some out.
  const int together =
      std::min(target.cores * 10 / 11 / plan.parts, target.cores / 16 * (16 / plan.parts));
  const int cores = plan.parts > 2 ? together * plan.parts : target.cores;
  const auto count = static_cast<double>(blocks(plan, sizes));
  const double per_core = std::ceil(count / std::max(cores, 1));
  const auto rounds = static_cast<double>(steps(plan, sizes));
  const double area = plan.rows * plan.columns;
  const double bytes = (plan.rows + plan.columns) * rounds * plan.depth * byte_width(sizes.factors);

  // Residents take turns at work, but wait at the same time.
  double work = std::hypot(area * rounds * plan.depth / unit_of(plan).rate, bytes / 233e3);
  double waiting = 0.77 + 0.033 * rounds + area / plan.parts / 12e3;
  if (rounds > plan.stages) waiting += 0.45 + 0.13 * (rounds / (plan.stages - 1) - 1);
  // Decoded weights pass through registers, so no stage hides their loads.
  if (sizes.decodes) {
    work += rounds * plan.columns * plan.depth / 30e3;
    waiting += rounds * (0.45 + 0.06 * pieces_per_thread(plan, sizes));
  }
  // The timed epilogues had three instructions. A subgroup issues one in about two cycles.
  waiting +=
      std::max(sizes.epilogue - 3, 0) * area / plan.parts / std::min(plan.threads(), 192) / 1e3;
  if (plan.splits_depth()) waiting += 0.006 * sums_per_thread(plan);
  if (plan.parts > 1) waiting += 0.85 + 0.21 * plan.parts;
  const bool starts_late = 2 * count > plan.residents * cores;  // No room beside a similar kernel.
  return per_core * work + std::ceil(per_core / plan.residents) * waiting + count * bytes / 21e6 +
         (starts_late ? 0.22 : 0);
}

ThreadPlan plan_product(const ProductSizes& sizes, const Target& target) {
  // Matrix instructions take a word as they take two 16-bit floats, and in the same time.
  const int halves = sizes.terms && target.matrix != none ? 2 : 1;
  ProductSizes alike = sizes;
  alike.depth *= halves;
  if (halves == 2) alike.factors = DType::f16;
  ThreadPlan best = choose_plan(product_plans(alike, target), alike, target);
  best.depth /= halves;
  best.terms = sizes.terms;
  return best;
}

ThreadPlan plan_chain(const ProductSizes& first, const ChainShape& chain, const Target& target) {
  const int second_columns = chain.second_columns;
  const int bytes = byte_width(first.factors);
  const Target::Matrix matrix = best_matrix(first.factors, target);
  const int deepest = (matrix == none ? 128 : 256) / bytes;
  ThreadPlan plan{.matrix = matrix,
                  .rows = 64,
                  .columns = 64,
                  .depth = padded(std::clamp<std::int64_t>(first.depth, 1, deepest), 16),
                  .row_groups = 4,
                  .residents = matrix != none && second_columns <= 64 ? 5 - chain.firsts : 0,
                  .copies = target.async_copies};
  const auto has_room = [&](int elements) {
    return elements * bytes + 4 * kReservedBytes <= std::min(target.workgroup_bytes, kChainBytes);
  };
  const auto fits = [&](const ThreadPlan& p) {
    const int factors = chain.firsts * p.stages * (p.rows + p.columns) * p.depth;
    const int second = p.columns * (p.rows + padded(second_columns, 16 * p.column_groups));
    return has_room(factors + second);
  };
  const auto overlapped = [&](ThreadPlan p) {
    const int firsts = chain.firsts * (p.rows + 2 * p.columns) * p.depth;
    const int second = p.columns * (p.rows + 2 * padded(second_columns, 16 * p.column_groups));
    p.overlaps = p.copies && has_room(firsts + second);
    return p;
  };
  // With few workgroups latency counts: subgroups share fewer rows, in fewer rounds of columns.
  ThreadPlan spread{std::min(matrix, subgroup), 16, first.columns > 64 ? 128 : 64, plan.depth};
  spread.column_groups = 4;
  spread.copies = plan.copies;
  if (!fits(spread)) spread.columns = 64;
  const bool spreads = 2 * first.batch * blocks_of(first.rows, plan.rows) <= target.cores;

  while (plan.columns > 16 && !fits(plan)) plan.columns /= 2;
  if (!fits(plan)) plan.depth = 16;
  for (; plan.rows > 16 && !fits(plan); plan.rows /= 2) plan.row_groups /= 2;

  std::vector<ThreadPlan> others;
  for (const int columns : {64, 128, 32}) {
    for (ThreadPlan other : {plan, spread}) {
      other.columns = columns;
      if (columns > 64) other.residents = std::min(other.residents, 2);
      if (columns >= 16 * other.column_groups && fits(other)) others.push_back(overlapped(other));
    }
  }
  return choose(
      target,
      cat("plan of attention ", first, " to ", second_columns, chain.banded ? ", banded" : ""),
      overlapped(spreads && fits(spread) ? spread : plan), others);
}

int thread_panel_width(const Target& /*target*/, std::int64_t /*columns*/, DType /*factors*/) {
  return 1;
}

}  // namespace treadle::kernel
