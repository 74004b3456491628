#pragma once

#include <optional>
#include <span>

#include "compiler/fusion.h"
#include "tiles/thread_plan.h"

/// A weight's gradient has few results and long sums. Alone it fills a GPU only by splitting the
/// sums among cores, which then spend as long on joining them. Several side by side need no split.
namespace treadle {

/// Whether the group is such a product, on a GPU with matrix units.
bool is_deep_product(const Graph& graph, const Group& group, const PassContext& context);

/// Deep products that can run at once, with a core for each block of their results.
struct Abreast {
  std::size_t count = 0;
  std::int64_t blocks = 0;

  bool fills(const Target& target) const { return 4 * blocks >= std::int64_t{3} * target.cores; }
};
/// The longest such start of `groups`, which must all be deep products.
Abreast first_abreast(const Graph& graph, const Fusion& fusion, std::span<const int> groups,
                      const Target& target);

/// If the group and its neighbours fill the GPU so, the plan that lets them share a launch.
std::optional<kernel::ThreadPlan> plan_abreast(const Graph& graph, const Fusion& fusion, int group,
                                               const PassContext& context);

}  // namespace treadle
