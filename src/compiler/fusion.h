#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/layout.h"
#include "compiler/passes.h"

/// Fusion takes two walks over the graph. The first, forwards, starts a group at each product and
/// reduction, and lets it absorb the element-wise work that follows. The second, backwards, decides
/// which values are stored. All others are computed inside each kernel that reads them.
namespace treadle {

struct AttentionMatch;

/// The work of one kernel. Its space is the shape of the anchor, or of a reduction's operand.
struct Group {
  ValueId anchor;
  /// The anchor, and what follows from it position by position, in order.
  std::vector<ValueId> members;
  std::shared_ptr<const AttentionMatch> attention;
  std::vector<ValueId> outputs;  ///< The members that are stored.
  std::vector<ValueId> inputs;   ///< The stored values that it reads.
};

struct Membership {
  static constexpr int kNone = -1;

  int group = kNone;
  /// Which element is computed at the `generic_index` of the group's space.
  Index position;
  /// Whether it has an element for each result of a reduction, and not for each term.
  bool reduced = false;
};

struct Fusion {
  std::vector<Group> groups;
  std::vector<Membership> membership;  ///< By value.
  /// By value: the type in which it is kept in memory, if it is.
  std::vector<std::optional<DType>> storage;

  /// The memory that a stored value takes.
  Dim bytes(const Graph& graph, ValueId value) const {
    return product(graph[value].type.shape) * byte_width(storage[value].value());
  }
};

/// The first walk. It leaves `outputs`, `inputs` and `storage` empty.
Fusion form_groups(const Graph& graph, const PassContext& context);

/// The second walk. It adds a group for each stored value that has none, and puts the groups in an
/// order in which they can run. By value, `weights` tells the inputs that are constant, and
/// `packed` the packed factors and their views.
void choose_stored(Fusion& fusion, const Graph& graph, const Layouts& layouts,
                   const std::vector<bool>& weights, const std::vector<bool>& packed,
                   const PassContext& context);

/// The stored values from which `values` are computed, looking through the members of `group`.
std::vector<ValueId> find_sources(const Graph& graph, const Fusion& fusion,
                                  std::span<const ValueId> values, int group = Membership::kNone);

}  // namespace treadle
