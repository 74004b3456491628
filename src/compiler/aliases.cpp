// Finds the values that can be written over others. Those that follow one another in one place form
// a chain: each is made by the last group that reads the one before.

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "compiler/control.h"
#include "compiler/heirs.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

constexpr int kForever = std::numeric_limits<int>::max();

std::optional<int> updated_operand(const Node& node, int result);

/// The input of `graph` that `value` comes from through updates alone, if there is at least one.
std::optional<int> updated_input(const Graph& graph, ValueId value) {
  for (bool updated = false;;) {
    const Node& node = graph[value];
    if (const auto* input = node.as<prim::Input>(); input && updated) return input->number;
    if (node.is<prim::Scatter, prim::Reshape, prim::Stored>()) {
      updated = updated || node.is<prim::Scatter>();
      value = node.operands[0];
      continue;
    }
    if (!node.is<prim::Result>()) return std::nullopt;
    const Node& control = graph[node.operands[0]];
    const std::optional<int> operand = updated_operand(control, node.as<prim::Result>()->number);
    if (!operand) return std::nullopt;
    updated = true;
    value = control.operands[*operand];
  }
}

/// The first value of a carry, or what a branch updates.
std::optional<int> updated_operand(const Node& node, int result) {
  const std::optional<Control> control = Control::of(node.primitive);
  if (control && result < control->carries) return control->constants + result;
  if (!node.is<prim::Cond>()) return std::nullopt;
  for (const Subgraph& branch : node.as<prim::Cond>()->branches) {
    const ValueId output = branch->outputs()[result];
    const std::optional<int> input = updated_input(*branch, output);
    if (input && (*branch)[branch->inputs()[*input]].type == (*branch)[output].type)
      return 1 + *input;
  }
  return std::nullopt;
}

class Chains {
 public:
  Chains(const Graph& graph, const Fusion& fusion, const Layouts& layouts,
         std::span<const Role> roles)
      : graph_(graph),
        fusion_(fusion),
        layouts_(layouts),
        roles_(roles),
        last_use_(graph.size(), -1),
        next_(graph.size(), -1),
        aliases_{std::vector<ValueId>(graph.size()), std::vector<bool>(graph.size())} {
    for (int number = 0; number < std::ssize(fusion.groups); ++number) {
      for (const ValueId value : fusion.groups[number].inputs) last_use_[value] = number;
      for (const ValueId value : fusion.groups[number].outputs) last_use_[value] = number;
    }
    for (const ValueId output : graph.outputs()) last_use_[output] = kForever;
  }

  Aliases run() && {
    for (int number = 0; number < std::ssize(fusion_.groups); ++number) link_through(number);
    for (const auto [input, output] : find_heirs(graph_, fusion_, roles_)) {
      if (last_use_[input] == fusion_.membership[output].group) next_[input] = output;
    }
    for (int input = 0; input < std::ssize(roles_); ++input) keep_to_heir(input);
    std::iota(aliases_.homes.begin(), aliases_.homes.end(), 0);
    for (ValueId value = 0; value < graph_.size(); ++value) {
      if (next_[value] >= 0) aliases_.homes[next_[value]] = aliases_.homes[value];
    }
    for (int input = 0; input < std::ssize(roles_); ++input) bequeath(input);
    return std::move(aliases_);
  }

 private:
  void link(ValueId from, ValueId to, int group) {
    const auto* input = graph_[from].as<prim::Input>();
    if (input != nullptr && roles_[input->number].heir == Role::kNone) return;
    if (last_use_[from] != group || fusion_.storage[from] != fusion_.storage[to]) return;
    next_[from] = to;
    aliases_.continues[to] = true;
  }

  bool is_row_major(ValueId value) const {
    Axes order = layouts_.order(value);
    std::erase_if(order, [&](int axis) { return graph_[value].type.shape[axis] == 1; });
    return std::ranges::is_sorted(order);
  }

  /// The stored value that has the same bytes as `value` would, were it laid out as `like`.
  std::optional<ValueId> same_bytes(ValueId value, ValueId like) const {
    while (!fusion_.storage[value] && graph_[value].is<prim::Reshape>()) {
      value = graph_[value].operands[0];
    }
    const bool alike =
        graph_[value].type == graph_[like].type && layouts_.order(value) == layouts_.order(like);
    if (fusion_.storage[value] && (alike || (is_row_major(value) && is_row_major(like))))
      return value;
    return std::nullopt;
  }

  void link_through(int number) {
    const Group& group = fusion_.groups[number];
    const Node& anchor = graph_[group.anchor];
    if (anchor.is<prim::Scatter, prim::Stored, prim::Reshape>() && group.outputs.size() == 1) {
      const std::optional<ValueId> data = same_bytes(anchor.operands[0], group.anchor);
      const auto others = find_sources(graph_, fusion_, std::span(anchor.operands).subspan(1));
      if (data && std::ranges::count(others, *data) == 0) link(*data, group.anchor, number);
    } else if (Control::of(anchor.primitive)) {
      const std::vector<int> updated = find_updated(anchor);
      const auto memory = [&](ValueId operand) { return reshaped(graph_, operand); };
      for (const ValueId result : group.outputs) {
        const int operand = updated[graph_[result].as<prim::Result>()->number];
        if (operand < 0) continue;
        const ValueId first = memory(anchor.operands[operand]);
        if (std::ranges::count(anchor.operands, first, memory) == 1) link(first, result, number);
      }
    }
  }

  ValueId end_of(ValueId value) const {
    while (next_[value] >= 0) value = next_[value];
    return value;
  }

  /// Cuts an input off from a chain that ends in an output which belongs elsewhere.
  void keep_to_heir(int number) {
    const ValueId input = graph_.inputs()[number];
    const int heir = roles_[number].heir;
    const ValueId end = end_of(input);
    if (heir < 0 || last_use_[end] != kForever || end == graph_.outputs()[heir]) return;
    aliases_.continues[std::exchange(next_[input], -1)] = false;
  }

  /// Gives the memory of an input to an heir that is begun only after its last use.
  void bequeath(int number) {
    const ValueId input = graph_.inputs()[number];
    const int heir = roles_[number].heir;
    if (heir == Role::kNone) return;
    const int free_after = last_use_[end_of(input)];
    const std::span<const ValueId> outputs = graph_.outputs();
    for (const ValueId output : heir == Role::kAny ? outputs : outputs.subspan(heir, 1)) {
      const ValueId first = aliases_.homes[output];
      if (fusion_.membership[first].group <= free_after || graph_[first].is<prim::Input>() ||
          graph_[output].type != graph_[input].type) {
        continue;
      }
      for (ValueId value = first; value >= 0; value = next_[value]) aliases_.homes[value] = input;
      return;
    }
  }

  const Graph& graph_;
  const Fusion& fusion_;
  const Layouts& layouts_;
  std::span<const Role> roles_;
  std::vector<int> last_use_;  ///< By value: a group.
  std::vector<ValueId> next_;
  Aliases aliases_;
};

}  // namespace

std::vector<int> find_updated(const Node& node) {
  std::vector<int> updated(result_types(node.primitive).size(), -1);
  std::vector<bool> taken(node.operands.size());
  for (int result = 0; result < std::ssize(updated); ++result) {
    const std::optional<int> operand = updated_operand(node, result);
    if (!operand || taken[*operand]) continue;
    updated[result] = *operand;
    taken[*operand] = true;
  }
  return updated;
}

Aliases assign_aliases(const Graph& graph, const Fusion& fusion, const Layouts& layouts,
                       std::span<const Role> roles) {
  return Chains(graph, fusion, layouts, roles).run();
}

}  // namespace treadle
