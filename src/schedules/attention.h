#pragma once

#include "schedules/product.h"

namespace treadle::kernel {

/// weights · values, where the weights follow from products of queries and keys, and are never in
/// main memory. They are a softmax in attention itself. In its gradients they are element-wise,
/// and the part of the queries may be played by the keys.
struct Attention {
  struct Scores {
    ReadFactor queries;
    ReadFactor keys;
    Dim depth;
  };
  /// An integer for each row.
  using Bound = std::function<Value(const Dim& batch, const Dim& row)>;

  ProductShape shape;  ///< That of the first scores, with a column for each key.
  std::vector<Scores> scores;
  ReadFactor values;
  int value_width;
  /// The logit, or without a `softmax` the weight, from one element of each of the scores.
  std::function<Value(const Cell&, std::span<const Value>)> weigh;
  bool softmax = true;
  /// Whether a row whose weights would be NaN gives zeros.
  bool nan_is_zero = false;
  /// The first and the last key that has any weight. Either may be null, or out of range.
  Bound first;
  Bound last;

  WriteResult write;
  /// Takes a row's largest logit, and the sum of its weights relative to that. It may be null.
  std::function<void(const Cell&, Value largest, Value total)> write_statistics;
  /// A buffer of the type that `partials_shape` describes.
  std::function<MemoryRef()> partials;
};

/// Gives the number of splits. If that is not 1, each leaves the result of some of the keys in
/// `partials`, and a second kernel must join them.
int schedule(const Context& context, const Attention& attention);
void schedule_join(const Context& context, const Attention& attention, int splits);
Shape partials_shape(const Attention& attention, int splits);

}  // namespace treadle::kernel
