#pragma once

#include "compiler/elements.h"

namespace treadle {

/// A product that a GPU does in the thin schedule: one of a few rows by packed weights, or a sum
/// over blocks of integers.
class ThinProduct {
 public:
  /// The product of group `number`, if it is thin.
  static std::optional<ThinProduct> of(const Emission& emission, int number);

  /// The value whose elements are the whole sums.
  ValueId total() const { return total_; }
  bool is_blocked() const { return !emission_->graph[total_].is<prim::Dot>(); }
  /// The columns' part of an index or the shape of `total`.
  std::span<const Dim> columns(const Index& index) const;
  Dim rows() const;
  /// How many elements the right factor has, and the stored values that it is read from.
  std::int64_t weight_count() const;
  std::vector<ValueId> weights() const;

  Dim steps() const { return depth_ / run_; }
  /// About how many bytes of weights a column has in a step.
  std::int64_t step_bytes() const;
  /// What one step adds to the element of `total` at `index`.
  kernel::Value term(kernel::Builder& builder, Elements& elements, const Index& index,
                     const Dim& step) const;

 private:
  ThinProduct(const Emission& emission, int group, ValueId total);

  const Node& dot() const;
  const Shape& shape_of(ValueId value) const { return emission_->graph[value].type.shape; }
  kernel::Value floats(kernel::Builder& builder, Elements& elements, const Index& index,
                       const Dim& start) const;
  kernel::Value block(kernel::Builder& builder, Elements& elements, const Index& index) const;

  const Emission* emission_;
  int group_;
  ValueId total_;
  std::size_t column_axes_;
  Dim depth_;    ///< In floats, or in blocks.
  int run_ = 1;  ///< How much of it a step takes.
};

}  // namespace treadle
