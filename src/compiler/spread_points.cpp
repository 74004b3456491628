#include "compiler/spread_points.h"

#include "compiler/join_in_place.h"
#include "kernel/lines.h"

namespace treadle {

void spread_points(Lowered& lowered, const Target& target) {
  if (target.is_gpu()) return;
  const Graph& graph = lowered.graph;
  const std::vector<bool> pinned = find_pinned_layouts(lowered);
  for (const Group& group : lowered.fusion.groups) {
    const auto* mix = graph[group.anchor].as<prim::Mix>();
    if (mix == nullptr) continue;
    for (const ValueId value : {group.anchor, graph[group.anchor].operands[0]}) {
      const std::optional<DType> stored = lowered.fusion.storage[value];
      if (!stored || pinned[value] || !graph[value].is<prim::Mix, prim::Dot>()) continue;
      const std::int64_t line = kernel::kLineBytes / byte_width(*stored);
      const Dim matrix = product(std::span(graph[value].type.shape).subspan(mix->axes));
      if (matrix.divisor() % (2 * line) == 0) lowered.layouts.spread(value, {mix->axes, line});
    }
  }
}

}  // namespace treadle
