#include "compiler/recompute.h"

#include <algorithm>
#include <limits>
#include <map>

#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// Time counts products. A reader is late if it comes so many after its operand was first needed.
constexpr int kLate = 8;
/// By so many products a value may stay longer than it would have.
constexpr int kSlack = 3;
constexpr std::int64_t kLeastElements = 1 << 17;
/// The lengths of the chains of operations that are repeated. What shorter ones give, as after a
/// norm, is seldom worth a GPU's kernel. A CPU makes it as it transposes a factor.
constexpr int kShortestGpuRepeat = 4;
constexpr int kLongestRepeat = 16;

class Recomputer {
 public:
  Recomputer(const Graph& graph, const Target& target)
      : graph_(graph),
        shortest_(target.is_gpu() ? kShortestGpuRepeat : 1),
        first_(graph.size(), kNever),
        last_(graph.size()),
        chains_(graph.size()),
        repeated_(graph.size()),
        longest_(graph.size()),
        rearranged_(graph.size(), -1),
        renamed_(graph.size(), -1) {
    find_times();
    for (ValueId value = 0; value < graph.size(); ++value) classify(value);
  }

  Graph run() {
    return rewrite(graph_, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
      for (int i = 0; const ValueId operand : graph_[old].operands) {
        renamed_[operand] = operands[i];
        if (first_[old] - first_[operand] >= kLate)
          operands[i] = read_late(out, operand, first_[old]).value_or(operands[i]);
        ++i;
      }
      return renamed_[old] = out.add(graph_[old].primitive, std::move(operands));
    });
  }

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();

  /// How a value follows element by element from one that is kept.
  struct Chain {
    ValueId source = -1;
    int length = 0;
  };
  struct Repeat {
    int time;
    ValueId barrier;
  };

  void find_times() {
    int now = 0;
    for (ValueId value = 0; value < graph_.size(); ++value) {
      if (graph_[value].is<prim::Dot>()) ++now;
      if (is_anchor(graph_[value])) first_[value] = now;
    }
    for (const ValueId output : graph_.outputs()) first_[output] = std::min(first_[output], now);
    for (ValueId value = graph_.size() - 1; value >= 0; --value) {
      if (first_[value] == kNever) continue;
      for (const ValueId operand : graph_[value].operands) {
        first_[operand] = std::min(first_[operand], first_[value]);
        last_[operand] = std::max(last_[operand], first_[value]);
      }
    }
  }

  /// The chain that leads to `value`, if all its operands but broadcasts are on that one.
  Chain chain_to(ValueId value) const {
    Chain chain;
    if (!graph_[value].is<prim::Map, prim::Cast>()) return {};
    for (const ValueId operand : graph_[value].operands) {
      if (graph_[operand].is<prim::Broadcast>()) continue;
      const auto [source, length] = chains_[operand];
      if (source < 0 || (chain.source >= 0 && source != chain.source)) return {};
      chain = {source, std::max(chain.length, length + 1)};
    }
    return chain.length <= kLongestRepeat ? chain : Chain{};
  }

  void classify(ValueId value) {
    const Node& node = graph_[value];
    chains_[value] = chain_to(value);
    // Inputs cost nothing to keep, but what is made of them, such as a rounded weight, is dear.
    if (last_[value] - first_[value] < kLate || !is_float(node.type.dtype) ||
        node.is<prim::Input>() ||
        graph_.guards().example(product(node.type.shape)) < kLeastElements) {
      return;
    }
    if (is_view(node)) return note_rearranged(value);
    const ValueId source = chains_[value].source;
    if (source >= 0 && last_[source] + kSlack >= last_[value] &&
        first_[value] - first_[source] < kLate) {
      repeated_[value] = repeated_[source] = true;
      longest_[source] = std::max(longest_[source], chains_[value].length);
    } else if (source < 0) {
      chains_[value] = {value, 0};
    }
  }

  /// Joining the axes of a transposed product, as the heads of attention are joined, takes a copy.
  void note_rearranged(ValueId view) {
    const Node& node = graph_[view];
    const Node& turned = graph_[node.operands[0]];
    if (!node.is<prim::Reshape>() || !turned.is<prim::Transpose>() ||
        node.type.rank() >= turned.type.rank()) {
      return;
    }
    const ValueId source = turned.operands[0];
    if (graph_[source].is<prim::Dot>() && last_[view] + kSlack >= last_[source])
      rearranged_[source] = view;
  }

  /// What stands for `value` at a late `time`, unless it is to be kept.
  std::optional<ValueId> read_late(Graph& out, ValueId value, int time) {
    if (const ValueId view = rearranged_[value]; view >= 0 && renamed_[view] >= 0) {
      const Node& turned = graph_[graph_[view].operands[0]];
      const ValueId kept = out.add(prim::Barrier{}, {renamed_[view]});
      Axes back(turned.type.rank());
      for (int place = 0; const int axis : turned.as<prim::Transpose>()->order)
        back[axis] = place++;
      return out.add(prim::Transpose{back}, {out.add(prim::Reshape{turned.type.shape}, {kept})});
    }
    const ValueId source = chains_[value].source;
    if (!repeated_[value] || longest_[source] < shortest_) return std::nullopt;
    // Readers at other times get another barrier, so that they share nothing that must be stored.
    Repeat& repeat = repeats_.try_emplace(source, -kLate, renamed_[source]).first->second;
    if (std::abs(time - repeat.time) > kSlack)
      repeat = {time, out.add(prim::Barrier{}, {repeat.barrier})};
    std::map<ValueId, ValueId> copies{{source, repeat.barrier}};
    return copy_of(out, value, copies);
  }

  ValueId copy_of(Graph& out, ValueId value, std::map<ValueId, ValueId>& copies) const {
    if (const auto known = copies.find(value); known != copies.end()) return known->second;
    if (graph_[value].is<prim::Broadcast>()) return renamed_[value];
    std::vector<ValueId> operands = graph_[value].operands;
    for (ValueId& operand : operands) operand = copy_of(out, operand, copies);
    return copies[value] = out.add(graph_[value].primitive, std::move(operands));
  }

  const Graph& graph_;
  int shortest_;
  std::vector<int> first_;  ///< By value: when a kernel first needs it, and when one last does.
  std::vector<int> last_;
  std::vector<Chain> chains_;
  std::vector<bool> repeated_;
  std::vector<int> longest_;         ///< By source: its longest chain to a repeated value.
  std::vector<ValueId> rearranged_;  ///< By value: a copy of it that is kept as long, or -1.
  std::vector<ValueId> renamed_;
  std::map<ValueId, Repeat> repeats_;  ///< By source: its latest.
};

}  // namespace

Graph recompute_late_values(const Graph& graph, const PassContext& context) {
  return Recomputer(graph, context.target).run();
}

}  // namespace treadle
