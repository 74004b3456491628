#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"

namespace treadle {

/// The order in which each value's axes lie in memory if it is stored, slowest first.
///
/// Inputs, outputs and products are row-major, and every other value follows its operands. So a
/// transpose moves no data, and what comes after a convolution stays channels-last.
class Layouts {
 public:
  /// A place inside a larger value with the same axes.
  struct Within {
    ValueId whole;
    Index start;
  };

  explicit Layouts(const Graph& graph);

  /// From now on `part` has no memory of its own, and its offsets are those in the whole.
  void embed(ValueId part, Within place) { embedded_.emplace(part, std::move(place)); }
  const std::map<ValueId, Within>& embedded() const { return embedded_; }

  /// Unused elements that follow each position of the slowest `axes` of a value.
  struct Gap {
    int axes;
    std::int64_t elements;
  };
  void spread(ValueId value, Gap gap) { gaps_.emplace(value, gap); }
  /// The sizes of a value's memory, slowest first.
  Shape extent(ValueId value) const;
  /// Whether `order` says all about its offsets.
  bool is_dense(ValueId value) const {
    return !embedded_.contains(value) && !gaps_.contains(value);
  }

  const Axes& order(ValueId value) const { return orders_[value]; }
  Dim offset(ValueId value, const Index& index) const;
  /// Whether the fastest axis of a view steps through its operand's memory one element at a time.
  bool keeps_rows(ValueId view) const;

 private:
  Axes choose(const Node& node) const;
  Axes through_reshape(const Node& node) const;
  ValueId leading_operand(const Node& node) const;

  const Graph& graph_;
  std::vector<Axes> orders_;
  /// How much it matters to follow a value: 0 for one that is mostly repeats.
  std::vector<int> weights_;
  std::map<ValueId, Within> embedded_;
  std::map<ValueId, Gap> gaps_;
};

}  // namespace treadle
