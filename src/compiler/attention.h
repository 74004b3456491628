#pragma once

#include "compiler/fusion.h"

/// Attention is recognised by structure, on primitives. `bound_keys` first says which keys each
/// query needs, in a form that is right whether or not the product then fuses.
namespace treadle {

/// softmax(logits) · values, as far as the graph alone shows it.
struct Softmax {
  ValueId logits;
  ValueId largest;
  ValueId total;
  /// Whether weights that are NaN, as in a row with no visible key, are replaced by zeros.
  bool nan_is_zero = false;
  /// The nodes from the logits to the weights, without the former.
  std::vector<ValueId> nodes;
};

/// select(first <= key & key <= last, inner, nothing). A bound is the same along the keys.
struct KeyBounds {
  ValueId select;
  ValueId inner;
  std::optional<ValueId> first;
  std::optional<ValueId> last;
};

/// weights · values, where the weights are a softmax of an element-wise function of the scores, or
/// as in the gradients of that, an element-wise function of one or two of them.
struct AttentionMatch {
  std::vector<ValueId> scores;
  /// That function: the logits or the weights, within the bounds.
  ValueId weighed;
  std::optional<Softmax> softmax;
  std::optional<KeyBounds> bounds;
};

/// Whether `node` multiplies stacks of plain matrices, the second of them narrow.
bool may_end_attention(const Graph& graph, const Node& node);
/// The softmax whose weights `product` multiplies.
std::optional<Softmax> find_softmax(const Graph& graph, const Node& product);
/// The way from `weights` down through casts and products to an exponential, if there is one.
std::vector<ValueId> find_exponential(const Graph& graph, ValueId weights);
/// The bounds that `value` puts on logits, or else on weights.
std::optional<KeyBounds> find_bounds(const Graph& graph, ValueId value, bool of_logits);

/// Whether the gradients of attention should compute their `weights` once and store them.
bool shares_weights(const Graph& graph, ValueId weights, const Target& target);

/// Recognises `product` as the end of attention, given the groups so far.
std::optional<AttentionMatch> match_attention(const Graph& graph, const Fusion& fusion,
                                              const std::vector<std::vector<ValueId>>& users,
                                              ValueId product, const Target& target);

/// Puts `KeyBounds` around the logits of attention, and the weights of its gradients, where a mask
/// hides keys. Comparisons of indices give them in closed form, and other masks are searched.
Graph bound_keys(const Graph& graph, const PassContext& context);

}  // namespace treadle
