#include "compiler/adopt_repeats.h"

#include <algorithm>
#include <set>

#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// Bounds what an epilogue gains.
constexpr std::size_t kMostAdopted = 48;

class Adopter {
 public:
  Adopter(Fusion& fusion, const Graph& graph, const std::vector<std::vector<ValueId>>& users)
      : fusion_(fusion), graph_(graph), users_(users) {}

  void adopt(ValueId barrier) {
    const std::set<ValueId> work = work_on(barrier);
    const std::optional<ValueId> reader = first_epilogue_reading(work);
    if (!reader || work.size() > kMostAdopted) return;
    const Membership place = fusion_.membership[*reader];
    if (leads_back(work, place)) return;
    latest_ = std::max(latest_, place.group);
    std::vector<ValueId>& members = fusion_.groups[place.group].members;
    for (const ValueId value : work) {
      fusion_.membership[value] = place;
      members.insert(std::ranges::upper_bound(members, value), value);
    }
  }

 private:
  int group_of(ValueId value) const { return fusion_.membership[value].group; }

  /// What follows element by element from `barrier` and from numbers alone.
  std::set<ValueId> work_on(ValueId barrier) const {
    std::set<ValueId> work;
    const auto is_at_hand = [&](ValueId operand) {
      return operand == barrier || work.contains(operand) || uniform_value(graph_, operand);
    };
    for (std::set pending(users_[barrier].begin(), users_[barrier].end()); !pending.empty();) {
      const ValueId value = pending.extract(pending.begin()).value();
      if (graph_[value].is<prim::Map, prim::Cast>() && group_of(value) == Membership::kNone &&
          std::ranges::all_of(graph_[value].operands, is_at_hand)) {
        work.insert(value);
        pending.insert(users_[value].begin(), users_[value].end());
      }
    }
    return work;
  }

  std::optional<ValueId> first_epilogue_reading(const std::set<ValueId>& work) const {
    std::optional<ValueId> first;
    for (const ValueId value : work) {
      for (const ValueId user : users_[value]) {
        if (!graph_[user].is<prim::Map>() || group_of(user) == Membership::kNone) continue;
        const Group& group = fusion_.groups[group_of(user)];
        if (graph_[group.anchor].is<prim::Dot>() && !group.attention &&
            !fusion_.membership[user].reduced) {
          first = std::min(first.value_or(user), user);
        }
      }
    }
    return first;
  }

  /// Whether the group at `place` needs `work` in any other way than element by element there.
  bool leads_back(const std::set<ValueId>& work, const Membership& place) const {
    std::set<ValueId> seen = work;
    for (std::vector pending(work.begin(), work.end()); !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      for (const ValueId user : users_[value]) {
        const int group = group_of(user);
        if (group == place.group) {
          const bool in_place = work.contains(value) && graph_[user].is<prim::Map>() &&
                                fusion_.membership[user].position == place.position;
          if (!in_place) return true;
        } else if (group <= std::max(latest_, place.group) && !seen.contains(user)) {
          for (const ValueId next :
               group == Membership::kNone ? std::vector{user} : fusion_.groups[group].members) {
            if (seen.insert(next).second) pending.push_back(next);
          }
        }
      }
    }
    return false;
  }

  Fusion& fusion_;
  const Graph& graph_;
  const std::vector<std::vector<ValueId>>& users_;
  /// The latest group that has adopted anything. No earlier group waits for one after it.
  int latest_ = Membership::kNone;
};

}  // namespace

void adopt_repeats(Fusion& fusion, const Graph& graph,
                   const std::vector<std::vector<ValueId>>& users) {
  Adopter adopter(fusion, graph, users);
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (graph[value].is<prim::Barrier>()) adopter.adopt(value);
  }
}

}  // namespace treadle
