#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ops/array.h"

namespace treadle::loops {

/// A scan that is being rewritten. Its ports tie inputs of the body, which has no outputs of its
/// own, to values in the graph around it.
///
/// What the loop gives goes to numbered slots, of which the first are the scan's results. A rewrite
/// that moves work behind the loop adds slots, and an epilogue that fills the old ones from them.
struct Loop {
  static constexpr int kUnused = -1;

  struct Port {
    ValueId inner;
    ops::Array outer;
  };
  struct Carry {
    ValueId inner;
    ops::Array first;
    ValueId next;
    int slot = kUnused;
  };
  struct Output {
    ValueId inner;
    int slot;
  };
  using Slots = std::vector<std::optional<ops::Array>>;

  /// `wanted` tells, for each result, whether anything reads it.
  Loop(Graph& graph, const prim::Scan& scan, const ops::Arrays& operands,
       const std::vector<bool>& wanted);

  ops::Array inside(ValueId value) { return {body, value}; }
  ValueId add_constant(const ops::Array& value);
  ValueId add_sequence(const ops::Array& values);
  /// Gives the slot of the stacked values.
  int add_output(ValueId value);
  int add_slot() { return slot_count++; }

  /// Gives what stands for `old` in the new body, in which `operands` are, or nothing to keep it.
  using Replace = std::function<std::optional<ValueId>(Loop& fresh, ValueId old,
                                                       const std::vector<ValueId>& operands)>;
  /// Writes the body anew, and then drops the nodes, ports and carries that nothing needs.
  void rewrite(const Replace& replace);
  void prune();

  /// The primitive and its operands. Its results are the carries and then the outputs.
  std::pair<prim::Scan, ops::Arrays> to_scan() const;
  /// Takes such results, runs the epilogues, and gives the slots.
  Slots finish(const ops::Arrays& results) const;

  Graph* outer;
  Graph body;
  Dim length;
  bool reverse;
  std::vector<Port> constants;
  std::vector<Carry> carries;
  std::vector<Port> sequences;
  std::vector<Output> outputs;
  int slot_count;
  std::vector<std::function<void(Slots&)>> epilogues;  ///< They run from the last to the first.

 private:
  void copy_body(const std::vector<bool>& kept, const Replace& replace);
};

/// What a value of the body varies with. Each kind includes those before it.
enum class Varies : std::uint8_t { never, with_sequences, with_carries };

std::vector<Varies> find_variance(const Loop& loop);

}  // namespace treadle::loops
