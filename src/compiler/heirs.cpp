#include "compiler/heirs.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// The stored values from which a kernel computes one of its outputs.
struct Reads {
  std::set<ValueId> in_step;  ///< At the position that it writes.
  std::set<ValueId> elsewhere;
};

Reads reads_for(const Graph& graph, const Fusion& fusion, ValueId output) {
  Reads reads;
  std::set<std::pair<ValueId, bool>> seen;
  for (std::vector pending{std::pair(output, true)}; !pending.empty();) {
    const auto [value, in_step] = pending.back();
    pending.pop_back();
    if (!seen.emplace(value, in_step).second) continue;
    if (fusion.storage[value] &&
        fusion.membership[value].group != fusion.membership[output].group) {
      (in_step ? reads.in_step : reads.elsewhere).insert(value);
      continue;
    }
    const Node& node = graph[value];
    const bool plain = node.is<prim::Map, prim::Cast, prim::Bitcast, prim::Barrier, prim::Stored>();
    for (const ValueId operand : node.operands) pending.emplace_back(operand, in_step && plain);
  }
  return reads;
}

/// Whether the kernel computes each element of its outputs once, and all in one visit.
bool writes_once(const Graph& graph, const Group& group) {
  const Node& anchor = graph[group.anchor];
  return anchor.is<prim::Map, prim::Cast, prim::Bitcast, prim::Reduce>() ||
         (anchor.is<prim::Dot>() && !group.attention);
}

class HeirFinder {
 public:
  HeirFinder(const Graph& graph, const Fusion& fusion, std::span<const Role> roles)
      : graph_(graph), fusion_(fusion), roles_(roles), leaves_(graph.size()), taken_(graph.size()) {
    for (const ValueId output : graph.outputs()) leaves_[output] = true;
  }

  std::vector<Heir> run() && {
    // Of several groups, the last is the likeliest to find the input free.
    for (const Group& group : fusion_.groups | std::views::reverse) {
      const auto may_go = [&](ValueId value) { return heir_of(value) != Role::kNone; };
      if (writes_once(graph_, group) && std::ranges::any_of(group.inputs, may_go)) match(group);
    }
    return std::move(heirs_);
  }

 private:
  int heir_of(ValueId value) const {
    const auto* input = graph_[value].as<prim::Input>();
    return input != nullptr ? roles_[input->number].heir : Role::kNone;
  }

  /// Whether `output` may replace `input`, given what the kernel reads for all its outputs.
  bool fits(ValueId input, ValueId output, const std::map<ValueId, Reads>& reads) const {
    const int heir = heir_of(input);
    const Membership& own = fusion_.membership[output];
    const auto agrees = [&](const auto& entry) {
      const Membership& other = fusion_.membership[entry.first];
      return !entry.second.elsewhere.contains(input) &&
             (!entry.second.in_step.contains(input) ||
              (other.position == own.position && other.reduced == own.reduced));
    };
    return (heir == Role::kAny || (heir >= 0 && graph_.outputs()[heir] == output)) &&
           graph_[input].type == graph_[output].type && std::ranges::all_of(reads, agrees);
  }

  /// The outputs with the fewest choices choose first. So a new average takes the place of the old
  /// one, and leaves the parameter's to the new parameter: nothing moves from call to call.
  void match(const Group& group) {
    if (std::ranges::none_of(group.outputs, [&](ValueId v) -> bool { return leaves_[v]; })) return;
    std::map<ValueId, Reads> reads;
    for (const ValueId output : group.outputs) reads[output] = reads_for(graph_, fusion_, output);
    std::vector<std::pair<ValueId, std::vector<ValueId>>> choices;
    for (const auto& [output, own] : reads) {
      if (!leaves_[output]) continue;
      auto& inputs = choices.emplace_back(output, std::vector<ValueId>()).second;
      for (const ValueId input : own.in_step) {
        if (fits(input, output, reads)) inputs.push_back(input);
      }
    }
    std::ranges::stable_sort(choices, {}, [](const auto& choice) { return choice.second.size(); });
    for (const auto& [output, inputs] : choices) {
      const auto free = std::ranges::find_if(inputs, [&](ValueId input) { return !taken_[input]; });
      if (free == inputs.end()) continue;
      taken_[*free] = true;
      heirs_.push_back({*free, output});
    }
  }

  const Graph& graph_;
  const Fusion& fusion_;
  std::span<const Role> roles_;
  std::vector<bool> leaves_;  ///< By value: whether it is an output of the graph.
  std::vector<bool> taken_;
  std::vector<Heir> heirs_;
};

}  // namespace

std::vector<Heir> find_heirs(const Graph& graph, const Fusion& fusion,
                             std::span<const Role> roles) {
  return HeirFinder(graph, fusion, roles).run();
}

}  // namespace treadle
