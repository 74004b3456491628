#include "compiler/families.h"

#include <algorithm>
#include <numeric>

#include "compiler/rewrite.h"

namespace treadle {

// Two values are siblings only if they wait for the same latest group, and as many changes of
// position follow them. Neither count can turn back along a path, so no path leaves a family and
// returns to it.
std::vector<int> find_families(const Graph& graph, const Fusion& fusion, const Layouts& layouts) {
  const auto is_free = [&](ValueId value) {
    return graph[value].is<prim::Map, prim::Cast, prim::Bitcast>() &&
           fusion.membership[value].group == Membership::kNone;
  };
  std::vector<int> latest(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    latest[value] = fusion.membership[value].group;
    for (const ValueId operand : graph[value].operands)
      latest[value] = std::max(latest[value], latest[operand]);
  }
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  std::vector<int> changes(graph.size());
  for (ValueId value = graph.size() - 1; value >= 0; --value) {
    for (const ValueId user : users[value]) {
      if (latest[user] != latest[value]) continue;
      changes[value] = std::max(changes[value], changes[user] + (is_free(user) ? 0 : 1));
    }
  }

  std::vector<int> parents(graph.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](int value) {
    while (parents[value] != value) value = parents[value] = parents[parents[value]];
    return value;
  };
  const auto join = [&](ValueId a, ValueId b) {
    if (is_free(a) && is_free(b) && latest[a] == latest[b] && changes[a] == changes[b] &&
        graph[a].type.shape == graph[b].type.shape && layouts.order(a) == layouts.order(b)) {
      parents[root(a)] = root(b);
    }
  };
  for (ValueId value = 0; value < graph.size(); ++value) {
    // To share a broadcast or a constant saves nothing.
    if (graph[value].is<prim::Broadcast, prim::Constant>()) continue;
    for (std::size_t i = 0; i < users[value].size(); ++i) {
      join(value, users[value][i]);
      if (i > 0) join(users[value][i - 1], users[value][i]);
    }
  }
  std::vector<int> families(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value)
    families[value] = is_free(value) ? root(value) : Membership::kNone;
  return families;
}

}  // namespace treadle
