#pragma once

#include <limits>

#include "onnx/operators.h"

/// What the attention operators of all domains share. Their arrays are [batch, head, position,
/// width].
namespace treadle::onnx {

/// The bias of a key that a query does not see.
inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// From [batch, position, head and width], and back.
Array split_heads(const Array& x, const Dim& heads);
Array merge_heads(const Array& x);
/// Repeats each head of `x` so that there are `heads`.
Array share_heads(const Array& x, const Dim& heads);

/// The attribute "scale", or by default one over the root of the query's width.
double scale_of(const Call& call, const Array& query);

/// What is added to the scores.
class Bias {
 public:
  Bias(Graph& graph, DType dtype) : zero_(constant(graph, Scalar::of(compute_type(dtype), 0))) {}

  void add(const Array& term);
  /// Adds `penalty` where `visible` does not hold.
  void show_only(const Array& visible, double penalty = kHidden);
  const std::optional<Array>& total() const { return total_; }

 private:
  Array zero_;
  std::optional<Array> total_;
};

/// Attention and its stages, which cost nothing unless they are used. Keys and values may have
/// fewer heads than the query. A `cap` other than 0 bounds the scores softly.
struct Attended {
  Array scores;
  Array capped;
  Array biased;
  Array weights;
  Array result;
};
Attended attend(const Array& query, const Array& key, const Array& value, double scale,
                const Bias& bias, double cap = 0);

/// Turns pairs at the start of each row of `x` by angles that are [batch, position, pair].
Array rotate(const Array& x, const Array& cosines, const Array& sines, bool interleaved);

}  // namespace treadle::onnx
