#pragma once

#include "schedules/attention.h"

/// What the schedules of attention have in common: the keys of a row, and its softmax. That is
/// computed online. A row keeps the largest logit so far and sums relative to it, which it rescales
/// whenever the largest grows.
namespace treadle::kernel {

/// The keys from `begin` up to `end`, in i32.
struct KeyRange {
  Value begin;
  Value end;
};

/// A row's result over some of its keys, for some of its columns.
struct Partial {
  Value largest;
  Value total;  ///< The sum of the weights.
  Value mixed;  ///< The sum of the weighted values.
};

class AttentionRows {
 public:
  static constexpr int kMostSplits = 64;

  AttentionRows(const Context& context, const Attention& attention);

  /// The keys that a row sees. If there are none, the range widens no other.
  KeyRange range(const Dim& batch, const Dim& row) const;
  /// Whether `key`, which may have a lane, lies in the range of a row.
  Value sees(const KeyRange& range, const Dim& key) const;
  /// A bound of a range, or a distance between two, as an index.
  Dim index(Value bound) const;

  Value zero() const { return builder_.constant(dtype_, 0); }
  Value lowest() const;
  /// What is taken from logits whose largest is given. While every key is masked, any finite base
  /// gives the right weights: zeros.
  Value base(Value largest) const { return select(largest <= lowest(), zero(), largest); }
  Value weight(Value logit, Value base) const;
  /// Takes sums that are relative to `largest` to a new `base`.
  Value rescaling(Value largest, Value base) const;
  Partial joined(std::span<const Partial> partials) const;

  /// In memory, a row's partial result has its columns, and from here on its two statistics.
  int statistics() const;
  int pitch() const { return statistics() + 4; }
  Partial load(MemoryRef memory, const Dim& record, const Dim& column) const;
  void store(MemoryRef memory, const Dim& record, const Cell& at, const Partial& partial) const;
  /// Writes the result of one of the `splits`, which is final if there is no other.
  void write(const Cell& at, const Partial& partial, const Dim& split = 0, int splits = 1) const;

 private:
  /// Whether `at` is the one fragment of its row that stands for the row.
  Value leads(const Cell& at) const;

  Builder& builder_;
  const Target& target_;
  const Attention& attention_;
  DType dtype_;
  int headroom_;  ///< Weights are scaled down by this power of two.
};

/// The schedule for a few rows on a GPU. Gives the number of splits, or 0 if it does not suit.
int schedule_in_teams(const Context& context, const Attention& attention);

}  // namespace treadle::kernel
