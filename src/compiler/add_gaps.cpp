#include "compiler/add_gaps.h"

#include "compiler/join_in_place.h"
#include "kernel/lines.h"

namespace treadle {

void add_gaps(Lowered& lowered, const Target& target) {
  constexpr int kWayBytes = 4096;  // Addresses so far apart share a set of the first cache.
  constexpr int kFewestRows = 4;
  if (target.is_gpu()) return;
  const Graph& graph = lowered.graph;
  const std::vector<bool> pinned = find_pinned_layouts(lowered);
  // Parts the `axes` slowest from the rest, if that is a multiple of so many bytes.
  const auto part = [&](ValueId value, int axes, int bytes) {
    const std::optional<DType> stored = lowered.fusion.storage[value];
    if (!stored || pinned[value] || graph[value].is<prim::Input, prim::Stored>()) return;
    const Shape sizes = lowered.layouts.extent(value);
    const std::span<const Dim> all = sizes;
    const std::int64_t width = byte_width(*stored);
    if (product(all.subspan(axes)).divisor() * width % bytes == 0 &&
        graph.guards().example(product(all.first(axes))) >= kFewestRows) {
      lowered.layouts.spread(value, {axes, kernel::kLineBytes / width});
    }
  };
  for (const Group& group : lowered.fusion.groups) {
    const auto* mix = graph[group.anchor].as<prim::Mix>();
    if (mix == nullptr) continue;
    for (const ValueId value : {group.anchor, graph[group.anchor].operands[0]}) {
      if (graph[value].is<prim::Mix, prim::Dot>()) part(value, mix->axes, 2 * kernel::kLineBytes);
    }
  }
  for (const Group& group : lowered.fusion.groups) {
    for (const ValueId value : group.outputs) {
      const int rank = graph[value].type.rank();
      if (rank > 1 && lowered.layouts.is_dense(value)) part(value, rank - 1, kWayBytes);
    }
  }
}

}  // namespace treadle
