// Chooses the blocks of products for GPUs without asynchronous copies. Each slab passes through
// registers while the one before it is multiplied, so there are always two stages.

#include <algorithm>
#include <array>
#include <cmath>

#include "tiles/thread_plan.h"

namespace treadle::kernel {
namespace {

/// A block, and the subgroups along its rows, columns and depth.
struct RegisterForm {
  int rows, columns, row_groups, column_groups, depth_groups;
};

// clang-format off
constexpr auto kRegisterForms = std::to_array<RegisterForm>({
    {128, 128, 2, 4, 1}, {128, 64, 4, 2, 1}, {128, 64, 2, 2, 1}, {64, 64, 2, 2, 1},
    {128, 32, 4, 1, 1},  {64, 32, 4, 1, 1},  {64, 32, 2, 1, 2},  {32, 32, 1, 1, 8},
    {32, 16, 1, 1, 8},   {16, 32, 1, 1, 8},  {16, 16, 1, 1, 4},  {16, 16, 1, 1, 8},
    {16, 16, 1, 1, 1},
});
// clang-format on

constexpr int kSpareRegisters = 48;
/// More of a slab than this in a thread's registers crowds out its sums.
constexpr int kMostStagedBytes = 96;

double blocks_of(std::int64_t size, int block) {
  return std::ceil(static_cast<double>(size) / block);
}

int slab_bytes(const ThreadPlan& plan, const ProductSizes& sizes) {
  return (plan.rows + plan.columns) * plan.depth * byte_width(sizes.factors);
}

int workgroup_bytes(const ThreadPlan& plan, const ProductSizes& sizes) {
  const int shares = plan.splits_depth() ? plan.depth_groups * plan.rows * (plan.columns + 8) : 0;
  constexpr int kAlignment = 1024;  // Of the second factor's slabs.
  const int slabs = (2 * slab_bytes(plan, sizes) + kAlignment - 1) & -kAlignment;
  return std::max(slabs, shares * std::max(byte_width(sizes.factors), 4));
}

}  // namespace

std::vector<ThreadPlan> register_fed_plans(const ProductSizes& sizes, const Target& target) {
  std::vector<ThreadPlan> plans;
  for (const RegisterForm& form : kRegisterForms) {
    ThreadPlan plan{.rows = form.rows,
                    .columns = form.columns,
                    .row_groups = form.row_groups,
                    .column_groups = form.column_groups,
                    .depth_groups = form.depth_groups,
                    .rows_vary_first = sizes.rows < sizes.columns,
                    .copies = false};
    const int least = std::max(32 / byte_width(sizes.factors), 4 * plan.depth_groups);
    for (plan.depth = least; plan.depth == least || plan.depth < 2 * sizes.depth; plan.depth *= 2) {
      if (plan.threads() > target.max_threads ||
          workgroup_bytes(plan, sizes) > target.workgroup_bytes ||
          slab_bytes(plan, sizes) > kMostStagedBytes * plan.threads()) {
        break;
      }
      plans.push_back(plan);
    }
  }
  return plans;
}

// The constants are fitted to some 600 timings through Vulkan on an H100, and only rank plans.
double register_fed_microseconds(const ThreadPlan& plan, const ProductSizes& sizes,
                                 const Target& target) {
  const double count = static_cast<double>(sizes.batch) * blocks_of(sizes.rows, plan.rows) *
                       blocks_of(sizes.columns, plan.columns);
  const double per_core = std::ceil(count / target.cores);
  const double rounds = std::max(blocks_of(sizes.depth, plan.depth), 1.0);
  const int rows = plan.rows / plan.row_groups / 8;
  const int columns = plan.columns / plan.column_groups / 4;
  const int registers =
      rows * columns + slab_bytes(plan, sizes) / 4 / plan.threads() + kSpareRegisters;
  const auto residents = static_cast<double>(std::max<std::int64_t>(
      std::min<std::int64_t>(
          kRegisters / plan.threads() / registers,
          std::max(target.core_bytes, target.workgroup_bytes) / workgroup_bytes(plan, sizes)),
      1));

  const double products = 1.0 * plan.rows * plan.columns * plan.depth;
  const double work = products * (1 + 2.0 * (rows + columns) / (rows * columns)) / 0.15e6 +
                      slab_bytes(plan, sizes) / 200e3;
  const double waves = std::ceil(per_core / residents);
  const double epilogue = 0.13 + 0.155 * rows * columns;
  return waves * (epilogue + rounds * std::hypot(per_core / std::max(waves, 1.0) * work, 0.47));
}

}  // namespace treadle::kernel
