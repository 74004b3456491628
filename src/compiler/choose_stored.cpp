#include <algorithm>
#include <map>
#include <unordered_set>

#include "compiler/attention.h"
#include "compiler/families.h"
#include "compiler/heirs.h"
#include "compiler/index_maps.h"
#include "compiler/narrow_factors.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

/// Work, in simple operations for each element, that is cheaper to repeat than to store.
constexpr int kCheap = 6;
/// The longest chain that is inlined. It bounds kernels, and the recursion that writes them.
constexpr int kDeepest = 192;
/// The most values of a family that one kernel stores.
constexpr std::size_t kMostSiblings = 6;

/// How a value is read from outside the kernel that could store it.
struct Demand {
  static constexpr int kNobody = -1;
  static constexpr int kMany = -2;

  /// The one node whose index every reader uses: an anchor or a view.
  int reader = kNobody;
  bool factor = false;   ///< A product reads it, and needs plain memory to go at full speed.
  bool exact = false;    ///< What reads it cannot do with a narrower type.
  bool windows = false;  ///< Overlapping windows read it.
  int depth = 0;
  int quotients = 0;  ///< The most levels of them that the reshapes on the way add to an index.

  void add(const Demand& other) {
    reader = reader == kNobody || reader == other.reader ? other.reader : kMany;
    factor = factor || other.factor;
    exact = exact || other.exact;
    windows = windows || other.windows;
    depth = std::max(depth, other.depth);
    quotients = std::max(quotients, other.quotients);
  }
};

class Chooser {
 public:
  Chooser(Fusion& fusion, const Graph& graph, const Layouts& layouts,
          const std::vector<bool>& weights, const std::vector<bool>& packed,
          const PassContext& context)
      : fusion_(fusion),
        graph_(graph),
        layouts_(layouts),
        context_(context),
        users_(users_of(graph)),
        families_(find_families(graph, fusion, layouts)),
        carried_(find_carried(graph, weights)),
        facts_(graph.size()),
        demands_(graph.size()) {
    for (const ValueId output : graph.outputs()) facts_[output].output = true;
    for (ValueId value = 0; value < graph.size(); ++value) gather_facts(value, packed[value]);
  }

  void run() {
    fusion_.storage.resize(graph_.size());
    for (ValueId value = graph_.size() - 1; value >= 0; --value) visit(value);
    std::erase_if(order_, [&](int number) {
      const Group& group = fusion_.groups[number];
      return group.outputs.empty() && !has_effect(graph_[group.anchor].primitive);
    });
    for (const int group : order_) find_inputs(group);
    sort_groups();
  }

 private:
  struct Facts {
    bool output = false;
    bool packed = false;      ///< A view or the decoding of a packed factor.
    bool activation = false;  ///< It follows from a product.
    bool windowed = false;    ///< It follows from Windows with no reduction in between.
    bool updated = false;     ///< A Scatter would like to write over it.
    int cost = 0;             ///< To compute it from stored values, at worst.
  };

  int group_of(ValueId value) const { return fusion_.membership[value].group; }

  void gather_facts(ValueId value, bool packed) {
    const Node& node = graph_[value];
    Facts& facts = facts_[value];
    facts.packed = packed;
    facts.activation = node.is<prim::Dot>();
    facts.windowed = node.is<prim::Windows>();
    if (node.is<prim::Scatter>()) facts_[reshaped(graph_, node.operands[0])].updated = true;
    if (node.is<prim::Map, prim::Cast, prim::Bitcast>()) facts.cost = 1;
    // Most CPUs convert 64-bit integers, such as those of a mask, one at a time.
    if (node.is<prim::Cast>() && is_float(node.type.dtype) && !context_.target.is_gpu() &&
        graph_[node.operands[0]].type.dtype == DType::i64 &&
        graph_[viewed(graph_, node.operands[0])].is<prim::Input>()) {
      facts.cost = 8;
    }
    if (node.is<prim::Concat>()) facts.cost = 4;
    if (node.is<prim::Gather>()) facts.cost = 8;  // It checks its indices.
    if (const auto* map = node.as<prim::Map>()) {
      if (map->fn == Fn::div || map->fn == Fn::rem || map->fn == Fn::sqrt) facts.cost = 4;
      if (is_transcendental(map->fn)) facts.cost = 16;
    }
    for (const ValueId operand : node.operands) {
      facts.activation = facts.activation || facts_[operand].activation;
      if (group_of(operand) != Membership::kNone) continue;
      facts.windowed = facts.windowed || facts_[operand].windowed;
      facts.cost = std::min(facts.cost + facts_[operand].cost, 1 << 20);
    }
  }

  bool is_shallow(ValueId value) const {
    const auto* dot = graph_[value].as<prim::Dot>();
    return dot != nullptr && context_.is_shallow(*dot, graph_[graph_[value].operands[1]].type);
  }

  bool moves_data(const Node& node) const { return is_view(node) || is_widening(graph_, node); }

  int quotients_in(const Node& node) const {
    if (!node.is<prim::Reshape>()) return 0;
    return quotient_depth(index_in_operand(graph_, node, generic_index(node.type.shape)));
  }

  void visit(ValueId value) {
    const Node& node = graph_[value];
    const Demand& demand = demands_[value];
    if (node.is<prim::Input>()) {
      fusion_.storage[value] = node.type.dtype;
      return;
    }
    const bool demanded = demand.reader != Demand::kNobody;
    const bool written =
        node.is<prim::Result>() && needs_memory(graph_[node.operands[0]].primitive);
    if (facts_[value].output || written || (demanded && must_store(value))) {
      store(value);
    } else if (demanded) {
      Demand passed = demand;
      ++passed.depth;
      passed.factor = demand.factor && !facts_[value].packed;
      passed.quotients += quotients_in(node);
      if (node.is<prim::Broadcast, prim::Windows, prim::Gather>()) {
        passed.reader = Demand::kMany;
      } else if (!node.is<prim::Map, prim::Cast, prim::Bitcast>() && !keeps_position(node) &&
                 demand.reader != Demand::kMany) {
        passed.reader = value;
      }
      passed.windows = demand.windows || node.is<prim::Windows>();
      for (const ValueId operand : node.operands) {
        demands_[operand].add(passed);
        // Only the data of a Gather is read elsewhere than the Gather is, and not its indices.
        if (node.is<prim::Gather>()) passed.reader = demand.reader;
      }
    }
    if (const int group = group_of(value); group != Membership::kNone) read_operands(value, group);
  }

  /// Notes what the kernel of `group` reads to compute its member `value`.
  void read_operands(ValueId value, int group) {
    const Node& node = graph_[value];
    if (fusion_.groups[group].anchor == value) order_.push_back(group);
    if (needs_memory(node.primitive)) {
      for (const ValueId operand : node.operands) {
        demands_[reshaped(graph_, operand)].add({.reader = value, .exact = true});
      }
      return;
    }
    // Attention reads the bounds of its keys, and not their comparisons.
    if (const auto& match = fusion_.groups[group].attention;
        match && match->bounds && match->bounds->select == value) {
      for (const auto& bound : {match->bounds->first, match->bounds->last}) {
        if (bound) demands_[*bound].add({.reader = fusion_.groups[group].anchor});
      }
      return;
    }
    Demand read{.reader = node.is<prim::Gather, prim::Broadcast>() ? Demand::kMany
                                                                   : fusion_.groups[group].anchor,
                .factor = node.is<prim::Dot>(),
                .exact = is_shallow(value)};
    for (const ValueId operand : node.operands) {
      if (group_of(operand) != group) demands_[operand].add(read);
      if (node.is<prim::Gather>()) read.reader = fusion_.groups[group].anchor;
    }
  }

  /// The group of the value's siblings, or else a new one.
  int group_for(ValueId value) {
    const int fresh = static_cast<int>(fusion_.groups.size());
    if (context_.options.fuse && families_[value] != Membership::kNone) {
      int& open = open_groups_.try_emplace(families_[value], fresh).first->second;
      if (open != fresh && fusion_.groups[open].outputs.size() < kMostSiblings) return open;
      open = fresh;
    }
    fusion_.groups.push_back({.anchor = value});
    return fresh;
  }

  /// Whether it only adds or drops axes of size 1.
  bool keeps_position(const Node& node) const {
    if (!node.is<prim::Reshape>()) return false;
    Shape from = graph_[node.operands[0]].type.shape;
    Shape to = node.type.shape;
    std::erase(from, 1);
    std::erase(to, 1);
    return from == to;
  }

  void store(ValueId value) {
    if (group_of(value) == Membership::kNone) {
      const int group = group_for(value);
      fusion_.membership[value] = {group, generic_index(graph_[value].type.shape)};
      std::vector<ValueId>& members = fusion_.groups[group].members;
      members.insert(members.begin(), value);
    }
    std::vector<ValueId>& outputs = fusion_.groups[group_of(value)].outputs;
    outputs.insert(outputs.begin(), value);
    const DType dtype = graph_[value].type.dtype;
    fusion_.storage[value] = may_narrow(value) ? context_.factor_type(dtype) : dtype;
  }

  bool must_store(ValueId value) const {
    const Node& node = graph_[value];
    const Demand& demand = demands_[value];
    if (node.is<prim::Result>()) return true;
    if (node.operands.empty() || facts_[value].packed) return false;
    if (is_anchor(node) || node.is<prim::Stored>() || demand.depth >= kDeepest ||
        demand.quotients + quotients_in(node) > kDeepestQuotient) {
      return true;
    }
    if (is_small_part_of_updated(value)) return true;
    const bool member = group_of(value) != Membership::kNone;
    // A part needs the axes of the whole, to lie in its memory.
    if (member && !context_.target.is_gpu() &&
        (node.is<prim::Transpose>() || keeps_position(node)) && is_part_of_stored(value)) {
      return true;
    }
    if (node.is<prim::Reshape>() && (member || demand.factor)) {
      return !graph_[node.operands[0]].is<prim::Broadcast>() && !layouts_.keeps_rows(value);
    }
    if (moves_data(node)) return false;
    if (node.is<prim::Pad>()) {
      // A GPU fills in zeros as it copies a factor. A CPU would test for them in its inner loop.
      const bool zeros = uniform_value(graph_, node.operands[1]) == Scalar{node.type.dtype, 0};
      return demand.factor && !(zeros && context_.target.is_gpu());
    }
    if (!context_.options.fuse || demand.factor) return true;
    if (demand.windows) return true;
    if (member) return !follows_from_stored(value);
    return demand.reader == Demand::kMany && facts_[value].cost > kCheap;
  }

  bool is_part_of_stored(ValueId value) const {
    return std::ranges::any_of(users_[value], [&](ValueId user) {
      return graph_[user].is<prim::Concat>() && !facts_[user].output &&
             (fusion_.storage[user] || is_part_of_stored(user));
    });
  }

  /// Such a part is taken out at once. Read later, it would keep the whole from being updated in
  /// place.
  bool is_small_part_of_updated(ValueId value) const {
    const Node& node = graph_[value];
    if (!node.is<prim::Gather, prim::Slice>()) return false;
    const ValueId whole = viewed(graph_, node.operands[0]);
    const auto count = [&](ValueId v) {
      return graph_.guards().example(product(graph_[v].type.shape));
    };
    const auto narrows = [&](ValueId user) { return graph_[user].is<prim::Slice>(); };
    return facts_[whole].updated && 2 * count(value) <= count(whole) &&
           !std::ranges::all_of(users_[value], narrows);
  }

  /// Whether readers can cheaply compute a member from what its kernel stores in any case.
  /// The slopes and masks that a gradient reads much later are such.
  bool follows_from_stored(ValueId value) const {
    const int group = group_of(value);
    const bool mask = graph_[value].type.dtype == DType::boolean;
    const auto at_hand = [&](ValueId operand) {
      return group_of(operand) != group || facts_[operand].output ||
             (mask && graph_[operand].is<prim::Broadcast>()) ||
             std::ranges::any_of(users_[operand],
                                 [&](ValueId user) { return group_of(user) != group; });
    };
    int cost = 0;
    for (std::vector pending{value}; !pending.empty();) {
      const ValueId next = pending.back();
      pending.pop_back();
      cost += std::max(facts_[next].cost, 1);
      if (cost > kCheap / 2 || is_anchor(graph_[next])) return false;
      for (const ValueId operand : graph_[next].operands) {
        if (!at_hand(operand)) pending.push_back(operand);
      }
    }
    return true;
  }

  /// Statistics and masked logits need the range of f32, so they keep it at any precision. A CPU
  /// computes in f32, and only gains from narrow weights.
  bool may_narrow(ValueId value) const {
    if (facts_[value].output || !context_.target.is_gpu() || demands_[value].exact) return false;
    const Node& node = graph_[value];
    if (node.is<prim::Result, prim::Scatter>() || facts_[value].updated || carried_[value])
      return false;
    if (demands_[value].factor) return true;
    const ValueId anchor = fusion_.groups[group_of(value)].anchor;
    if (is_shallow(anchor)) return false;
    const bool statistic = fusion_.membership[value].reduced && !facts_[anchor].windowed;
    const bool logits = std::ranges::any_of(users_[value], [&](ValueId user) {
      return graph_[user].is<prim::Reduce>() && graph_[user].as<prim::Reduce>()->fn == Fn::max;
    });
    return facts_[value].activation && !statistic && !logits;
  }

  void find_inputs(int number) {
    Group& group = fusion_.groups[number];
    std::vector<ValueId> roots = group.outputs;
    if (needs_memory(graph_[group.anchor].primitive)) {
      roots = graph_[group.anchor].operands;
      for (ValueId& root : roots) root = reshaped(graph_, root);
    }
    group.inputs = find_sources(graph_, fusion_, roots, number);
    for (const ValueId input : group.inputs) {
      if (facts_[input].updated) readers_.emplace(input, number);
    }
  }

  /// The groups whose outputs `group` reads, and that have no place yet.
  std::vector<int> awaited(int group, const std::vector<int>& place) const {
    std::vector<int> found;
    for (const ValueId input : fusion_.groups[group].inputs) {
      const int producer = group_of(input);
      if (producer != Membership::kNone && place[producer] == Membership::kNone) {
        found.push_back(producer);
      }
    }
    return found;
  }

  /// Whether `group` can be placed now, with what it waits for, and no effect or Scatter is in
  /// that.
  bool can_go_early(int group, const std::vector<int>& place) const {
    std::unordered_set<int> seen;
    for (std::vector pending{group}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (!seen.insert(next).second) continue;
      const Node& anchor = graph_[fusion_.groups[next].anchor];
      if (anchor.is<prim::Scatter>() || has_effect(anchor.primitive)) return false;
      std::ranges::copy(awaited(next, place), std::back_inserter(pending));
    }
    return true;
  }

  /// The groups that can read a Scatter's data before it is overwritten.
  std::vector<int> last_readers(int group, const std::vector<int>& place) const {
    const Node& anchor = graph_[fusion_.groups[group].anchor];
    std::vector<int> found;
    if (!anchor.is<prim::Scatter>()) return found;
    for (auto [it, end] = readers_.equal_range(reshaped(graph_, anchor.operands[0])); it != end;
         ++it) {
      if (place[it->second] == Membership::kNone && can_go_early(it->second, place)) {
        found.push_back(it->second);
      }
    }
    return found;
  }

  /// Keeps the model's order, except that a group waits for those that it reads.
  void sort_groups() {
    std::vector<int> place(fusion_.groups.size(), Membership::kNone);
    std::vector<int> sorted;
    for (std::vector<int>& pending = order_; !pending.empty();) {
      const int group = pending.back();
      if (place[group] == Membership::kNone) {
        std::vector<int> waiting = awaited(group, place);
        if (waiting.empty()) waiting = last_readers(group, place);
        pending.insert(pending.end(), waiting.begin(), waiting.end());
        if (!waiting.empty()) continue;
        place[group] = static_cast<int>(sorted.size());
        sorted.push_back(group);
      }
      pending.pop_back();
    }
    renumber_groups(fusion_, sorted);
  }

  Fusion& fusion_;
  const Graph& graph_;
  const Layouts& layouts_;
  const PassContext& context_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<int> families_;
  std::vector<bool> carried_;
  std::map<int, int> open_groups_;  ///< By family, the group that its next stored value joins.
  std::vector<Facts> facts_;
  std::vector<Demand> demands_;
  std::vector<int> order_;               ///< The groups, from the last anchor to the first.
  std::multimap<ValueId, int> readers_;  ///< The groups that read each updated value.
};

}  // namespace

std::vector<ValueId> find_sources(const Graph& graph, const Fusion& fusion,
                                  std::span<const ValueId> values, int group) {
  std::vector<ValueId> found;
  std::unordered_set<ValueId> seen;
  for (std::vector<ValueId> pending(values.begin(), values.end()); !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    const bool own = group != Membership::kNone && fusion.membership[value].group == group;
    if (fusion.storage[value] && !own) {
      found.push_back(value);
    } else {
      pending.insert(pending.end(), graph[value].operands.begin(), graph[value].operands.end());
    }
  }
  return found;
}

void choose_stored(Fusion& fusion, const Graph& graph, const Layouts& layouts,
                   const std::vector<bool>& weights, const std::vector<bool>& packed,
                   const PassContext& context) {
  Chooser(fusion, graph, layouts, weights, packed, context).run();
}

}  // namespace treadle
