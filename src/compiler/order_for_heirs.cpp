#include <algorithm>
#include <set>

#include "compiler/abreast.h"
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
constexpr std::int64_t kDeepKeptBytes = 96 << 20;

/// Keeps the order that the groups have, except that some wait, and on a GPU some go early.
class GroupOrder {
 public:
  GroupOrder(const Fusion& fusion, const Graph& graph, const std::vector<Heir>& heirs,
             const PassContext& context)
      : fusion_(fusion),
        graph_(graph),
        context_(context),
        gathers_(context.target.is_gpu() && heirs.size() >= kFewestHeirs),
        replaced_(fusion.groups.size()),
        readers_(graph.size()),
        urgent_(fusion.groups.size()),
        placed_(fusion.groups.size()) {
    for (const auto [input, output] : heirs) replaced_[producer(output)].push_back(input);
    for (int group = static_cast<int>(fusion.groups.size()) - 1; group >= 0; --group) {
      for (const ValueId input : fusion.groups[group].inputs) {
        ++readers_[input];
        if (producer(input) != Membership::kNone && (urgent_[group] || !is_sweep(group)))
          urgent_[producer(input)] = true;
      }
    }
  }

  std::vector<int> run() && {
    for (int group = 0; group < std::ssize(fusion_.groups); ++group) {
      if (placed_[group]) continue;
      if (is_early(group) || (!urgent_[group] && (is_small(group) || is_deep(group)))) {
        waiting_.insert(group);
      } else {
        place_with_others(group);
      }
      release(/*all=*/false);
    }
    while (!waiting_.empty()) {
      const std::size_t before = waiting_.size();
      release(/*all=*/true);
      if (waiting_.size() == before) place(*waiting_.begin());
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
  std::int64_t bytes_of(ValueId value) const {
    return graph_.guards().example(fusion_.bytes(graph_, value));
  }
  /// What the groups keep alive for as long as they wait.
  std::int64_t bytes_kept(const std::vector<int>& groups) const {
    std::set<ValueId> kept;
    for (const int group : groups)
      kept.insert(fusion_.groups[group].inputs.begin(), fusion_.groups[group].inputs.end());
    std::int64_t bytes = 0;
    for (const ValueId value : kept)
      bytes += producer(value) != Membership::kNone ? bytes_of(value) : 0;
    return bytes;
  }
  bool is_sweep(int group) const { return is_plain_sweep(anchor(group)); }
  /// A sweep with few results, whose time on a GPU is mostly latency.
  bool is_small(int group) const {
    const auto small = [&](ValueId output) { return bytes_of(output) <= kSmallBytes; };
    return gathers_ && is_sweep(group) && std::ranges::all_of(fusion_.groups[group].outputs, small);
  }
  bool is_deep(int group) const {
    return gathers_ && is_deep_product(graph_, fusion_.groups[group], context_);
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
    for (int other = group + 1; is_small(group) && other < end; ++other) {
      if (placed_[other] || !is_small(other) || !is_ready(other) || is_early(other)) continue;
      for (const ValueId output : fusion_.groups[other].outputs) bytes += bytes_of(output);
      if (bytes > kAheadBytes) break;
      all.push_back(other);
    }
    for (const int each : all) place(each);
  }

  /// Places the waiting groups that can go. Deep products go together once they fill the GPU, and
  /// small groups once what they keep alive would begin to leave its cache.
  void release(bool all) {
    std::vector<int> deep;
    std::vector<int> small;
    for (const int group : std::set(waiting_)) {
      if (placed_[group] || is_early(group)) continue;
      if (!is_small(group) && !is_deep(group)) {
        place(group);
      } else if (is_ready(group)) {
        (is_small(group) ? small : deep).push_back(group);
      }
    }
    const Abreast first = first_abreast(graph_, fusion_, deep, context_.target);
    if (all || first.fills(context_.target) || first.count < deep.size() ||
        bytes_kept(deep) >= kDeepKeptBytes) {
      // The latest goes first, which keeps them all out of the launches before it.
      for (std::size_t i = first.count; i-- > 0;) place(deep[i]);
    }
    if (!all && small.size() < kMostWaiting && bytes_kept(small) < kKeptBytes) return;
    for (const int group : small) place(group);
  }

  const Fusion& fusion_;
  const Graph& graph_;
  const PassContext& context_;
  bool gathers_;
  std::vector<std::vector<ValueId>> replaced_;  ///< By group: the inputs that it would overwrite.
  std::vector<int> readers_;                    ///< By value: those that have no place yet.
  std::vector<bool> urgent_;  ///< By group: whether more than sweeps depend on it.
  std::vector<bool> placed_;
  std::set<int> waiting_;
  std::vector<int> order_;
};

}  // namespace

void order_for_heirs(Fusion& fusion, const Graph& graph, std::span<const Role> roles,
                     const PassContext& context) {
  const std::vector<Heir> heirs = find_heirs(graph, fusion, roles);
  if (heirs.empty()) return;
  renumber_groups(fusion, GroupOrder(fusion, graph, heirs, context).run());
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
