#include <algorithm>
#include <set>

#include "compiler/heirs.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

/// Small kernels are only worth gathering where there are many, as in an optimizer's step.
constexpr std::size_t kFewestHeirs = 4;
/// How far ahead to look for kernels that could already run.
constexpr int kLookAhead = 256;
constexpr std::size_t kMostWaiting = 64;
/// The largest result of a small kernel.
constexpr std::int64_t kSmallBytes = 2400 << 10;
/// What kernels may write early, or keep alive by waiting: a good part of a GPU's cache.
constexpr std::int64_t kAheadBytes = 24 << 20;
constexpr std::int64_t kKeptBytes = 20 << 20;

/// Keeps the order that the groups have, except that some wait, and on a GPU some go early.
class GroupOrder {
 public:
  GroupOrder(const Fusion& fusion, const Graph& graph, const std::vector<Heir>& heirs, bool gathers)
      : fusion_(fusion),
        graph_(graph),
        gathers_(gathers),
        replaced_(fusion.groups.size()),
        readers_(graph.size()),
        placed_(fusion.groups.size()) {
    for (const auto [input, output] : heirs) replaced_[producer(output)].push_back(input);
    for (const Group& group : fusion.groups) {
      for (const ValueId input : group.inputs) ++readers_[input];
    }
  }

  std::vector<int> run() && {
    for (int group = 0; group < std::ssize(fusion_.groups); ++group) {
      if (placed_[group]) continue;
      if (is_early(group) || (gathers_ && is_small(group) && is_end(group))) {
        waiting_.insert(group);
      } else {
        place_with_others(group);
      }
      release();
    }
    while (!waiting_.empty()) {
      const auto ripe = std::ranges::find_if(waiting_, [&](int group) { return !is_early(group); });
      place(ripe != waiting_.end() ? *ripe : *waiting_.begin());
    }
    return std::move(order_);
  }

 private:
  int producer(ValueId value) const { return fusion_.membership[value].group; }
  const Node& anchor(int group) const { return graph_[fusion_.groups[group].anchor]; }

  /// Whether another group has yet to read what this one would overwrite.
  bool is_early(int group) const {
    return std::ranges::any_of(replaced_[group],
                               [&](ValueId input) { return readers_[input] > 1; });
  }
  /// The results of an effect, such as an exchange, may still be on their way.
  bool is_ready(int group) const {
    return std::ranges::all_of(fusion_.groups[group].inputs, [&](ValueId input) {
      const int other = producer(input);
      return other == Membership::kNone || (placed_[other] && !has_effect(anchor(other).primitive));
    });
  }
  /// Whether no group is left that reads its outputs.
  bool is_end(int group) const {
    return std::ranges::all_of(fusion_.groups[group].outputs,
                               [&](ValueId output) { return readers_[output] == 0; });
  }
  std::int64_t bytes_of(ValueId value) const {
    return graph_.guards().example(product(graph_[value].type.shape)) *
           byte_width(fusion_.storage[value].value());
  }
  /// A sweep with few results, whose time is mostly latency.
  bool is_small(int group) const {
    const auto small = [&](ValueId output) { return bytes_of(output) <= kSmallBytes; };
    return (!is_anchor(anchor(group)) || anchor(group).is<prim::Reduce>()) &&
           std::ranges::all_of(fusion_.groups[group].outputs, small);
  }

  void place(int group) {
    if (placed_[group]) return;
    placed_[group] = true;
    waiting_.erase(group);
    const std::vector<ValueId>& inputs = fusion_.groups[group].inputs;
    for (const ValueId input : inputs) {
      if (producer(input) != Membership::kNone) place(producer(input));
    }
    // These may update an operand in place, if they stay its last reader.
    if (anchor(group).is<prim::Scatter>() || has_results(anchor(group).primitive)) {
      for (const int other : std::set(waiting_)) {
        if (std::ranges::find_first_of(inputs, fusion_.groups[other].inputs) != inputs.end())
          place(other);
      }
    }
    for (const ValueId input : inputs) --readers_[input];
    order_.push_back(group);
  }

  /// A small group takes along the later ones that are ready, as long as their results fit a cache.
  void place_with_others(int group) {
    std::vector<int> all{group};
    std::int64_t bytes = 0;
    const int end = std::min(group + kLookAhead, static_cast<int>(fusion_.groups.size()));
    for (int other = group + 1; gathers_ && is_small(group) && other < end; ++other) {
      if (placed_[other] || !is_small(other) || !is_ready(other) || is_early(other)) continue;
      for (const ValueId output : fusion_.groups[other].outputs) bytes += bytes_of(output);
      if (bytes > kAheadBytes) break;
      all.push_back(other);
    }
    for (const int each : all) place(each);
  }

  /// Places the waiting groups that can go. Small ones go together, once what they keep alive
  /// would begin to leave the cache.
  void release() {
    std::vector<int> small;
    std::set<ValueId> kept;
    for (const int group : std::set(waiting_)) {
      if (placed_[group] || is_early(group)) continue;
      if (!gathers_ || !is_small(group)) {
        place(group);
        continue;
      }
      small.push_back(group);
      kept.insert(fusion_.groups[group].inputs.begin(), fusion_.groups[group].inputs.end());
    }
    std::int64_t bytes = 0;
    for (const ValueId value : kept) bytes += bytes_of(value);
    if (bytes < kKeptBytes && small.size() < kMostWaiting) return;
    for (const int group : small) place(group);
  }

  const Fusion& fusion_;
  const Graph& graph_;
  bool gathers_;
  std::vector<std::vector<ValueId>> replaced_;  ///< By group: the inputs that it would overwrite.
  std::vector<int> readers_;                    ///< By value: those that have no place yet.
  std::vector<bool> placed_;
  std::set<int> waiting_;
  std::vector<int> order_;
};

}  // namespace

void order_for_heirs(Fusion& fusion, const Graph& graph, std::span<const Role> roles,
                     const Target& target) {
  const std::vector<Heir> heirs = find_heirs(graph, fusion, roles);
  if (heirs.empty()) return;
  const bool gathers = target.is_gpu() && heirs.size() >= kFewestHeirs;
  renumber_groups(fusion, GroupOrder(fusion, graph, heirs, gathers).run());
}

void renumber_groups(Fusion& fusion, const std::vector<int>& order) {
  std::vector<int> place(fusion.groups.size(), Membership::kNone);
  std::vector<Group> groups;
  groups.reserve(order.size());
  for (const int group : order) {
    place[group] = static_cast<int>(groups.size());
    groups.push_back(std::move(fusion.groups[group]));
  }
  fusion.groups = std::move(groups);
  for (Membership& member : fusion.membership) {
    if (member.group != Membership::kNone) member.group = place[member.group];
  }
}

}  // namespace treadle
