#pragma once

#include <functional>
#include <map>
#include <set>

#include "compiler/fusion.h"
#include "kernel/builder.h"

namespace treadle {

/// What the kernels of one program have in common.
struct Emission {
  const Graph& graph;
  const Fusion& fusion;
  const Layouts& layouts;
  const PassContext& context;
  /// By value: whether it is a weight, and whether it is (a view of) a packed factor.
  std::vector<bool> weights;
  std::vector<bool> packed;
  /// By value, if there are any: the element of its buffer at which it starts.
  std::vector<Dim> starts = {};
  /// The symbols in `starts` that a kernel reads from memory, as the loops around it count there.
  std::vector<Dim> counters = {};
};

inline DType counter_type(const Target& target) {
  return target.is_gpu() ? DType::i32 : DType::i64;
}

/// A buffer argument's tag: the value that it holds, or else the check that it reports, or one of
/// the group's `temporaries`. The counters come after the last value.
struct BufferTag {
  static int of_check(int check) { return -1 - check; }
  static int check_of(int tag) { return -1 - tag; }
  static constexpr int kFirstTemporary = 1 << 30;
};

/// Writes the code for single elements of a graph's values, inside the kernel of one group. It
/// follows operands back until it meets a value that is in memory or that the schedule provides.
class Elements {
 public:
  /// Elements that the schedule has computed, at the position in hand.
  using Known = std::map<ValueId, kernel::Value>;

  /// An axis of a node's data, whose indices this kernel checks.
  struct Check {
    ValueId node;
    int axis;
    Dim size;
    bool operator==(const Check&) const = default;
  };

  /// Gives an element of a product or a reduction.
  using Supplier = std::function<kernel::Value(ValueId, const Index&, kernel::Value mask)>;

  /// The builder must be in its outermost block. The members of `guests` are computed too, and not
  /// loaded.
  Elements(const Emission& emission, kernel::Builder& builder, int group,
           std::vector<int> guests = {});

  /// From now on, asks `supplier` for the sums that are not known.
  void supply(Supplier supplier) { supplier_ = std::move(supplier); }
  /// From now on, asks `supplier` for the elements of `value`, wherever else they could come from.
  void divert(ValueId value, Supplier supplier) { diverted_[value] = std::move(supplier); }
  /// Computes an element from sums that are only stand-ins, and so reports no bad index. What a
  /// Gather picks from is masked.
  void try_out(ValueId value, const Index& index, const Known& known);

  /// The element at `index`, in its compute type. Where `mask` is off, the index may be out of
  /// range.
  kernel::Value get(ValueId value, const Index& index, kernel::Value mask, const Known& known = {});
  /// Computes and stores those of `outputs` that belong at `point` of the group's space.
  void write(std::span<const ValueId> outputs, const Index& point, kernel::Value mask,
             kernel::Value store_mask, const Known& known);
  /// The same at several `points`, each with its own `known`. Where they are neighbours in memory,
  /// as the parts of a complex number are, their vectors are interleaved and stored whole.
  void write_record(std::span<const ValueId> outputs, std::span<const Index> points,
                    kernel::Value mask, kernel::Value store_mask, std::span<const Known> known);

  /// Number `number` of the buffers that only the kernels of this group see.
  kernel::MemoryRef temporary(int number, DType dtype) {
    return builder_.buffer(BufferTag::kFirstTemporary + number, kernel::Memory::Kind::output,
                           dtype);
  }

  /// Where an element of a stored value lies in its buffer.
  Dim offset(ValueId value, const Index& index) const;
  kernel::Value load(ValueId value, const Index& index, kernel::Value mask);
  void store(ValueId value, const Index& index, kernel::Value mask, kernel::Value element);

  /// Where a Gather or Scatter finds the element `index` in its data. It turns `mask` off for
  /// indices out of range, and reports them.
  Index locate(ValueId node, const Index& index, kernel::Value& mask);

  /// The same for one index.
  Dim checked(const Check& check, kernel::Value index, kernel::Value& mask);

  /// Applies a Map, Cast or Bitcast of any graph to elements, or gives that of a Constant.
  kernel::Value apply(const Graph& graph, const Node& node,
                      const std::vector<kernel::Value>& operands);
  /// Hints that the element at `index`, which need not exist, will soon be read or written.
  void prefetch(ValueId value, const Index& index);

  /// Whether computing `value` at `index` meets no padding, in any lane.
  kernel::Value avoids_padding(ValueId value, const Index& index);
  /// Runs `body` on the promise that nothing in it does.
  void without_padding(const std::function<void()>& body);

  /// The offsets of the loads so far whose lanes lay far apart.
  const std::vector<Dim>& gathers() const { return gathers_; }
  /// Promises that from now on such loads are for number `neighbour` of a square of consecutive
  /// ones.
  void set_neighbour(int neighbour) { neighbour_ = neighbour; }

  const std::vector<Check>& checks() const { return checks_; }
  /// The nodes that were computed, other than views.
  const std::set<ValueId>& computed() const { return computed_; }

 private:
  class Walk;

  kernel::MemoryRef memory(ValueId value);
  bool is_computed_here(ValueId value) const;
  std::optional<kernel::Value> load_field(ValueId value, const Index& index, kernel::Value mask);

  const Emission& emission_;
  const Graph& graph_;
  kernel::Builder& builder_;
  int group_;
  std::vector<int> groups_;  ///< That one and its guests.
  Supplier supplier_;
  std::map<ValueId, Supplier> diverted_;
  bool trying_ = false;
  std::map<std::string, Dim> counters_;  ///< What this kernel has read, by symbol.
  std::vector<Check> checks_;
  std::vector<Dim> gathers_;
  std::optional<int> neighbour_;
  bool unpadded_ = false;
  bool prefetching_ = false;
  std::set<ValueId> computed_;
};

}  // namespace treadle
