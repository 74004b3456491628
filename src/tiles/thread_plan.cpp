// Chooses block sizes and pipelines for GPU products.

#include "tiles/thread_plan.h"

#include <algorithm>
#include <cmath>

namespace treadle::kernel {
namespace {

using enum Target::Matrix;

/// A block, and the subgroups along its rows, columns and depth.
struct Form {
  Target::Matrix matrix;
  int rows, columns, row_groups, column_groups, depth_groups;
};

constexpr Form kForms[] = {
    {quad, 128, 256, 8, 1, 1},     {quad, 128, 192, 8, 1, 1},    {quad, 256, 128, 8, 1, 1},
    {quad, 128, 128, 8, 1, 1},     {quad, 128, 128, 4, 1, 1},    {quad, 128, 96, 8, 1, 1},
    {quad, 256, 64, 8, 1, 1},      {quad, 128, 64, 8, 1, 1},     {quad, 128, 64, 4, 1, 1},
    {quad, 128, 32, 8, 1, 1},      {quad, 64, 128, 4, 1, 1},     {quad, 64, 96, 4, 1, 1},
    {quad, 64, 64, 4, 1, 1},       {quad, 64, 32, 4, 1, 1},      {quad, 64, 64, 4, 2, 1},
    {subgroup, 128, 128, 2, 4, 1}, {subgroup, 128, 64, 4, 2, 1}, {subgroup, 64, 64, 2, 2, 1},
    {subgroup, 64, 32, 4, 1, 1},   {subgroup, 64, 32, 2, 1, 4},  {subgroup, 32, 64, 2, 2, 1},
    {subgroup, 32, 64, 1, 2, 4},   {subgroup, 32, 32, 2, 2, 1},  {subgroup, 32, 32, 1, 1, 4},
    {subgroup, 32, 32, 2, 1, 4},   {subgroup, 32, 16, 1, 1, 4},  {subgroup, 16, 32, 1, 1, 4},
    {subgroup, 16, 16, 1, 1, 4},   {subgroup, 64, 16, 4, 1, 1},  {none, 128, 128, 2, 4, 1},
    {none, 128, 64, 4, 2, 1},      {none, 64, 64, 2, 2, 1},      {none, 32, 32, 1, 1, 4},
    {none, 16, 16, 1, 1, 4},
};

/// The workgroup memory that the driver keeps for itself.
constexpr int kReservedBytes = 1024;
constexpr int kMostStages = 12;

std::int64_t blocks_of(std::int64_t size, std::int64_t block) { return (size + block - 1) / block; }
int padded(std::int64_t size, int unit) { return static_cast<int>(blocks_of(size, unit) * unit); }

Target::Matrix best_matrix(DType factors, const Target& target) {
  return compute_type(factors) != factors ? target.matrix : none;
}

std::int64_t workgroups(const ThreadPlan& plan, const ProductSizes& sizes) {
  return sizes.batch * blocks_of(sizes.rows, plan.rows) * blocks_of(sizes.columns, plan.columns);
}

std::int64_t steps(const ThreadPlan& plan, const ProductSizes& sizes) {
  return blocks_of(std::max<std::int64_t>(sizes.depth, 1), std::int64_t{plan.depth} * plan.parts);
}

/// Gives `plan` as many stages as fit beside the other residents. Returns whether that is enough.
bool fit(ThreadPlan& plan, const ProductSizes& sizes, const Target& target) {
  const int sum_bytes = byte_width(compute_type(sizes.factors));
  const int sum_registers =
      plan.rows * plan.columns * plan.depth_groups * sum_bytes / 4 / plan.threads();
  const int registers = sum_registers + (plan.matrix == quad ? 48 : 64);
  if (registers > std::min(65536 / plan.threads() / plan.residents, 255)) return false;

  const std::int64_t room =
      (target.workgroup_bytes + kReservedBytes) / plan.residents - kReservedBytes;
  const int partial_bytes = plan.depth_groups * plan.rows * (plan.columns + 8) * sum_bytes;
  const int slab_bytes = (plan.rows + plan.columns) * plan.depth * byte_width(sizes.factors);
  const std::int64_t wanted = std::max<std::int64_t>(steps(plan, sizes), 2);
  plan.stages = static_cast<int>(std::min<std::int64_t>({room / slab_bytes, wanted, kMostStages}));
  return plan.stages >= std::min<std::int64_t>(wanted, 3) && partial_bytes <= room;
}

}  // namespace

double microseconds(const ThreadPlan& plan, const ProductSizes& sizes, const Target& target) {
  const double per_core =
      std::ceil(static_cast<double>(workgroups(plan, sizes) * plan.parts) / target.cores);
  const auto depth = static_cast<double>(steps(plan, sizes) * plan.depth);
  const double load = (plan.rows + plan.columns) * depth * byte_width(sizes.factors) / 60e3;
  const double rate = plan.matrix == quad ? 3e6 : plan.matrix == subgroup ? 1.6e6 : 0.15e6;
  const double arithmetic = plan.rows * plan.columns * depth / rate;
  const double ends =
      1.5 + plan.rows * plan.columns / 8e3 + (plan.parts > 1 ? 0.7 : 0) + 0.03 * steps(plan, sizes);
  return per_core * std::max(load, arithmetic) + std::ceil(per_core / plan.residents) * ends;
}

std::vector<ThreadPlan> product_plans(const ProductSizes& sizes, const Target& target) {
  const Target::Matrix best = best_matrix(sizes.factors, target);
  const int line = 128 / byte_width(sizes.factors);
  std::vector<ThreadPlan> plans;
  for (const Form& form : kForms) {
    if (form.matrix > best || (form.matrix == none && best != none)) continue;
    for (const int depth : {line, 2 * line, line / 2}) {
      if (form.matrix != none && depth < 16 * form.depth_groups) continue;
      if (depth < 16 || (depth > line && sizes.depth < 2 * depth)) continue;
      for (const int parts : {1, 2, 3, 4, 6, 8}) {
        for (const int residents : {1, 2, 3, 4}) {
          ThreadPlan plan{form.matrix,     form.rows,          form.columns,      depth,
                          form.row_groups, form.column_groups, form.depth_groups, 0,
                          parts,           residents};
          const bool may_split = target.matrix == quad &&
                                 compute_type(sizes.factors) == DType::f32 &&
                                 workgroups(plan, sizes) * parts <= 2 * target.cores &&
                                 sizes.depth >= std::int64_t{2} * parts * depth;
          if ((parts == 1 || may_split) && fit(plan, sizes, target)) plans.push_back(plan);
        }
      }
    }
  }
  return plans;
}

ThreadPlan plan_product(const ProductSizes& sizes, const Target& target) {
  return std::ranges::min(product_plans(sizes, target), {}, [&](const ThreadPlan& plan) {
    return microseconds(plan, sizes, target);
  });
}

ThreadPlan plan_chain(const ProductSizes& first, int second_columns, const Target& target) {
  const int bytes = byte_width(first.factors);
  ThreadPlan plan{.matrix = std::min(best_matrix(first.factors, target), subgroup),
                  .rows = 64,
                  .columns = 64,
                  .depth = padded(std::clamp<std::int64_t>(first.depth, 1, 256 / bytes), 16),
                  .row_groups = 4};
  // With few workgroups latency counts, and each round of columns waits for memory.
  if (workgroups(plan, first) <= 2 * target.cores && plan.matrix != none && first.columns > 64) {
    plan.columns = 128;
  }
  constexpr int kMostSecondBytes = 32 << 10;
  while (plan.columns > 16 &&
         plan.columns * padded(second_columns, 16) * bytes > kMostSecondBytes) {
    plan.columns /= 2;
  }
  return plan;
}

int thread_panel_width(const Target& /*target*/, std::int64_t /*columns*/, DType /*factors*/) {
  return 1;
}

}  // namespace treadle::kernel
