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
constexpr std::int64_t kLeastElements = 1 << 19;
/// The lengths of the chains of operations that are repeated. What shorter ones give, as after a
/// norm, is seldom worth a kernel.
constexpr int kShortestRepeat = 4;
constexpr int kLongestRepeat = 16;

class Recomputer {
 public:
  explicit Recomputer(const Graph& graph)
      : graph_(graph),
        first_(graph.size(), kNever),
        last_(graph.size()),
        chains_(graph.size()),
        repeated_(graph.size()),
        longest_(graph.size()),
        renamed_(graph.size()) {
    find_times();
    for (ValueId value = 0; value < graph.size(); ++value) classify(value);
  }

  Graph run() {
    return rewrite(graph_, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
      for (int i = 0; const ValueId operand : graph_[old].operands) {
        renamed_[operand] = operands[i];
        if (repeated_[operand] && longest_[chains_[operand].source] >= kShortestRepeat &&
            first_[old] - first_[operand] >= kLate) {
          operands[i] = copy_of(out, operand, first_[old]);
        }
        ++i;
      }
      return out.add(graph_[old].primitive, std::move(operands));
    });
  }

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();

  /// How a value follows element by element from one that is kept.
  struct Chain {
    ValueId source = -1;
    int length = 0;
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
    if (last_[value] - first_[value] < kLate || !is_float(node.type.dtype) || is_view(node) ||
        node.is<prim::Input>() ||
        graph_.guards().example(product(node.type.shape)) < kLeastElements) {
      return;
    }
    const ValueId source = chains_[value].source;
    if (source >= 0 && last_[source] + kSlack >= last_[value] &&
        first_[value] - first_[source] < kLate) {
      repeated_[value] = repeated_[source] = true;
      longest_[source] = std::max(longest_[source], chains_[value].length);
    } else if (source < 0) {
      chains_[value] = {value, 0};
    }
  }

  /// Each time has a barrier of its own, so that its readers share nothing that must be stored.
  ValueId copy_of(Graph& out, ValueId value, int time) {
    if (const auto known = copies_.find({value, time}); known != copies_.end())
      return known->second;
    if (graph_[value].is<prim::Broadcast>()) return renamed_[value];
    if (chains_[value].source == value) {
      ValueId& latest = barriers_.try_emplace(value, renamed_[value]).first->second;
      return copies_[{value, time}] = latest = out.add(prim::Barrier{}, {latest});
    }
    std::vector<ValueId> operands = graph_[value].operands;
    for (ValueId& operand : operands) operand = copy_of(out, operand, time);
    return copies_[{value, time}] = out.add(graph_[value].primitive, std::move(operands));
  }

  const Graph& graph_;
  std::vector<int> first_;  ///< By value: when a kernel first needs it, and when one last does.
  std::vector<int> last_;
  std::vector<Chain> chains_;
  std::vector<bool> repeated_;
  std::vector<int> longest_;  ///< By source: its longest chain to a repeated value.
  std::vector<ValueId> renamed_;
  std::map<ValueId, ValueId> barriers_;
  std::map<std::pair<ValueId, int>, ValueId> copies_;
};

}  // namespace

Graph recompute_late_values(const Graph& graph, const PassContext& /*context*/) {
  return Recomputer(graph).run();
}

}  // namespace treadle
