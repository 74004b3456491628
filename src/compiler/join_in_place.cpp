#include "compiler/join_in_place.h"

#include <algorithm>
#include <ranges>

#include "compiler/hosts.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// Shorter runs would leave vectors part empty.
constexpr std::int64_t kShortestJoinedRun = 16;

class Joiner {
 public:
  Joiner(Lowered& lowered, const Target& target)
      : lowered_(lowered),
        graph_(lowered.graph),
        target_(target),
        pinned_(find_pinned_layouts(lowered)) {}

  void run() {
    for (const Group& group : lowered_.fusion.groups) {
      const ValueId whole = group.anchor;
      Parts parts;
      if (!graph_[whole].is<prim::Concat>() || pinned_[whole] ||
          !find_parts(whole, whole, Index(graph_[whole].type.rank()), parts)) {
        continue;
      }
      for (auto& [part, start] : parts) lowered_.layouts.embed(part, {whole, std::move(start)});
      lowered_.aliases.continues[whole] = true;
    }
    std::vector<ValueId>& homes = lowered_.aliases.homes;
    for (const auto& [part, within] : lowered_.layouts.embedded() | std::views::reverse)
      homes[part] = homes[within.whole];
  }

 private:
  using Parts = std::map<ValueId, Index>;

  /// Tells whether all the operands of `concat`, which lies at `start` in `whole`, can lie there.
  bool find_parts(ValueId whole, ValueId concat, Index start, Parts& parts) const {
    const int axis = graph_[concat].as<prim::Concat>()->axis;
    for (const ValueId part : graph_[concat].operands) {
      const bool nested = graph_[part].is<prim::Concat>() && !lowered_.fusion.storage[part];
      if (nested ? !find_parts(whole, part, start, parts)
                 : !can_move(part, whole) || !parts.emplace(part, start).second) {
        return false;
      }
      start[axis] += graph_[part].type.shape[axis];
    }
    return true;
  }

  bool can_move(ValueId part, ValueId whole) const {
    const Node& node = graph_[part];
    const Layouts& layouts = lowered_.layouts;
    if (lowered_.fusion.storage[part] != lowered_.fusion.storage[whole] || pinned_[part] ||
        node.is<prim::Input, prim::Stored>() || layouts.embedded().contains(part)) {
      return false;
    }
    const auto order_of = [&](ValueId value) {
      Axes order = layouts.order(value);
      std::erase_if(order, [&](int axis) { return node.type.shape[axis] == 1; });
      return order;
    };
    Dim run = 1;
    for (const int axis : layouts.order(whole) | std::views::reverse) {
      run *= node.type.shape[axis];
      if (node.type.shape[axis] != graph_[whole].type.shape[axis]) break;
    }
    // A GPU's widest loads must stay aligned, and a small whole may be a thin product's prologue.
    const bool small = product(graph_[whole].type.shape).range().min <= kMostRepeated;
    if (target_.is_gpu() && (run.divisor() % 8 != 0 || small)) return false;
    return order_of(part) == order_of(whole) && run.range().min >= kShortestJoinedRun;
  }

  Lowered& lowered_;
  const Graph& graph_;
  const Target& target_;
  std::vector<bool> pinned_;
};

}  // namespace

std::vector<bool> find_pinned_layouts(const Lowered& lowered) {
  const Graph& graph = lowered.graph;
  std::vector<bool> pinned(graph.size());
  for (const ValueId output : graph.outputs()) pinned[output] = true;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const ValueId home = lowered.aliases.homes[value];
    if (home != value) pinned[value] = pinned[home] = true;
  }
  for (const Group& group : lowered.fusion.groups) {
    const Node& anchor = graph[group.anchor];
    if (!group.attention && (is_plain_sweep(anchor) || anchor.is<prim::Dot, prim::Mix>())) continue;
    for (const ValueId value : group.inputs) pinned[value] = true;
    if (group.attention) continue;
    for (const ValueId value : group.outputs) pinned[value] = true;
  }
  return pinned;
}

void join_in_place(Lowered& lowered, const Target& target) { Joiner(lowered, target).run(); }

}  // namespace treadle
