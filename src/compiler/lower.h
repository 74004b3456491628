#pragma once

#include <map>
#include <memory>
#include <vector>

#include "compiler/fusion.h"

namespace treadle {

/// What a graph may assume of one of its inputs, and do with it.
struct Role {
  static constexpr int kNone = -1;
  static constexpr int kAny = -2;

  bool weight = false;
  bool packed = false;
  /// The output that should be left in its memory. With one, the graph may overwrite the input.
  int heir = kNone;
};

/// Which stored values share memory, one after another.
struct Aliases {
  /// By value: the first value in its memory, which may be itself.
  std::vector<ValueId> homes;
  /// By value: whether it takes over the memory of its operand, content and all.
  std::vector<bool> continues;
};

Aliases assign_aliases(const Graph& graph, const Fusion& fusion, const Layouts& layouts,
                       std::span<const Role> roles);

/// For each result of a Scan, While or Cond, the operand that it updates, or -1.
std::vector<int> find_updated(const Node& node);

/// A graph with every decision made but how its kernels are written.
struct Lowered {
  /// Its only constants must be single elements.
  Lowered(const Graph& source, std::span<const Role> roles, const PassContext& context);
  Lowered(const Lowered&) = delete;
  Lowered& operator=(const Lowered&) = delete;

  /// Whether `output` is left in the memory of `input`.
  bool inherits(int output, int input) const {
    return aliases.homes[graph.outputs()[output]] == graph.inputs()[input];
  }

  /// Its outputs are distinct nodes that are not inputs. A node that `needs_memory` has all of its
  /// results, in order, and operands that are inputs, Stored or Results, or reshapes of those.
  Graph graph;
  Layouts layouts;
  /// By value: whether it is a weight, and whether it is (a view of) a packed factor.
  std::vector<bool> weights;
  std::vector<bool> packed;
  Fusion fusion;
  Aliases aliases;
  /// By node: the body of a loop, or the branches of a Cond.
  std::map<ValueId, std::vector<std::unique_ptr<Lowered>>> bodies;
};

}  // namespace treadle
