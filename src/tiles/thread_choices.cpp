#include "tiles/thread_choices.h"

#include <algorithm>
#include <array>

#include "device/choices.h"

namespace treadle::kernel {

std::string to_string(const ThreadPlan& plan) {
  constexpr std::array kUnitNames{"fma", "mma", "wgmma"};
  return cat(kUnitNames.at(static_cast<int>(plan.matrix)), ' ', plan.rows, 'x', plan.columns, 'x',
             plan.depth, " groups ", plan.row_groups, 'x', plan.column_groups, 'x',
             plan.depth_groups, " stages ", plan.stages, " parts ", plan.parts, " residents ",
             plan.residents);
}

std::string to_string(const ProductSizes& sizes) {
  return cat(sizes.terms.value_or(sizes.factors),
             std::array{sizes.batch, sizes.rows, sizes.columns, sizes.depth},
             sizes.decodes ? " decoding" : "",
             sizes.epilogue > 0 ? cat(" + ", sizes.epilogue) : "");
}

ThreadPlan choose_plan(std::vector<ThreadPlan> plans, const ProductSizes& sizes,
                       const Target& target) {
  constexpr std::size_t kMostPlans = 12;
  const auto time = [&](const ThreadPlan& plan) { return microseconds(plan, sizes, target); };
  if (target.choices == nullptr) return std::ranges::min(plans, {}, time);

  // The estimate errs alike for plans of one block, so each block and split gets two tries at most.
  std::ranges::stable_sort(plans, {}, time);
  std::vector<ThreadPlan> likely;
  for (const ThreadPlan& plan : plans) {
    const auto is_similar = [&](const ThreadPlan& other) {
      return other.rows == plan.rows && other.columns == plan.columns &&
             (other.parts > 1) == (plan.parts > 1);
    };
    if (likely.size() < kMostPlans && std::ranges::count_if(likely, is_similar) < 2)
      likely.push_back(plan);
  }
  return choose(target, cat("plan of product ", sizes), plans[0], likely);
}

}  // namespace treadle::kernel
