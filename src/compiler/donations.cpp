#include "compiler/donations.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

constexpr std::int64_t kLeastCopiedBytes = std::int64_t{1} << 20;
/// An update is small if the array has this many times its elements.
constexpr std::int64_t kLeastRatio = 16;

/// The updates that lead to a value.
struct Updates {
  ValueId source = 0;
  Dim elements;
  std::optional<ValueId> copying;  ///< The first that is not in place.
};

Updates updates_before(const Lowered& lowered, ValueId value) {
  const Graph& graph = lowered.graph;
  Updates updates;
  for (; graph[value].is<prim::Scatter, prim::Reshape, prim::Stored>();
       value = graph[value].operands[0]) {
    if (!graph[value].is<prim::Scatter>()) continue;
    updates.elements += product(graph[graph[value].operands[1]].type.shape);
    if (!lowered.aliases.continues[value]) updates.copying = value;
  }
  updates.source = value;
  return updates;
}

std::string quoted_origin(const Node& node) {
  return cat('"', node.origin.empty() ? name_of(node.primitive) : node.origin, '"');
}

[[noreturn]] void refuse_copy(const Lowered& lowered, int number, ValueId update) {
  const Graph& graph = lowered.graph;
  const std::vector<Group>& groups = lowered.fusion.groups;
  const ValueId old = find_sources(graph, lowered.fusion, {&graph[update].operands[0], 1}).front();
  const auto reader = std::find_if(groups.rbegin(), groups.rend(), [&](const Group& group) {
    return std::ranges::count(group.inputs, old) > 0;
  });
  fail(ErrorKind::argument, "donated input ", number, ", of ", graph[graph.inputs()[number]].type,
       ", cannot be updated in place in ", quoted_origin(graph[update]), ", since ",
       quoted_origin(graph[reader->anchor]),
       " still needs its old elements. Compute that from the updated array or without it, or allow "
       "a copy by not donating the input");
}

}  // namespace

void check_donations(const Lowered& lowered, std::span<const int> donated) {
  const Graph& graph = lowered.graph;
  std::vector<bool> wasted(graph.size());
  for (const int number : donated) wasted[graph.inputs()[number]] = true;
  for (const ValueId output : graph.outputs()) wasted[lowered.aliases.homes[output]] = false;
  for (const ValueId output : graph.outputs()) {
    const auto [source, elements, copying] = updates_before(lowered, output);
    if (!copying || !wasted[source]) continue;
    const TensorType& type = graph[source].type;
    const std::int64_t count = graph.guards().example(product(type.shape));
    if (count * byte_width(type.dtype) >= kLeastCopiedBytes &&
        count >= kLeastRatio * graph.guards().example(elements)) {
      refuse_copy(lowered, graph[source].as<prim::Input>()->number, *copying);
    }
  }
}

}  // namespace treadle
