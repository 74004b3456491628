#include <cmath>
#include <limits>

#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// `x` as [batch, head, position, width]. With 3 axes, the attribute `heads` splits its last.
Array by_head(const Call& call, const Array& x, std::string_view heads) {
  require(x.rank() == 3 || x.rank() == 4, x.type(), " must have 3 or 4 axes");
  if (x.rank() == 4) return x;
  const Dim count = call.integer(heads);
  return swap_axes(split_axis(x, 2, {count, x.size(2) / count}), 1, 2);
}

/// Undoes `by_head` for a result that is shaped like `original`.
Array like(const Array& x, const Array& original) {
  return original.rank() == 4 ? x : merge_axes(swap_axes(x, 1, 2), 2, 4);
}

/// What is added to the scores: the mask, each batch entry's number of keys, causality and windows.
std::optional<Array> bias_of(const Call& call, DType dtype, const Dim& queries, const Dim& keys) {
  Graph& graph = call.graph();
  const Array zero = constant(graph, Scalar::of(dtype, 0));
  std::optional<Array> bias;
  const auto show_only = [&](const Array& visible) {
    bias = where(visible, bias.value_or(zero), kHidden);
  };
  if (call.has(3)) {
    const Array mask = call[3];
    const Array given =
        mask.dtype() == DType::boolean ? where(mask, zero, kHidden) : cast(mask, dtype);
    bias = mask.size(-1) == 1 ? given : pad(given, -1, 0, keys - mask.size(-1), kHidden);
  }
  const Array key = iota(graph, keys);
  Array query = iota(graph, queries, 0, 2);
  if (call.has(4)) query = query + call[4].size(2);
  if (call.has(6)) {
    const Array count = along(call[6], 0, 4);
    show_only(key < count);
    if (!call.has(4)) query = query + (count - queries);
  }
  const std::int64_t left = call.integer("left_window_size", -1);
  const std::int64_t right = call.flag("is_causal") ? 0 : call.integer("right_window_size", -1);
  if (left >= 0) show_only(query - key <= left);
  if (right >= 0) show_only(key - query <= right);
  return bias;
}

double scale_of(const Call& call, const Array& query) {
  if (const auto* given = call.find<double>("scale")) return *given;
  return 1 / std::sqrt(static_cast<double>(call.guards().pin(query.size(3))));
}

Arrays attend(const Call& call) {
  const Array query = by_head(call, call[0], "q_num_heads");
  const auto with_past = [&](int input, int past) {
    const Array x = by_head(call, call[input], "kv_num_heads");
    return call.has(past) ? concatenate({call[past], x}, 2) : x;
  };
  const Array all_keys = with_past(1, 4);
  const Array all_values = with_past(2, 5);
  const Array key = repeat(all_keys, 1, query.size(1) / all_keys.size(1));
  const Array value = repeat(all_values, 1, query.size(1) / all_values.size(1));
  const double scale = scale_of(call, query);
  const auto bias = bias_of(call, compute_type(query.dtype()), query.size(2), key.size(2));
  // A query that sees no key gives zeros. Causality alone always leaves it the first.
  const bool may_see_nothing =
      call.has(3) || call.has(6) || call.integer("left_window_size", -1) >= 0;
  const auto guarded = [&](const Array& rows) {
    return bias && may_see_nothing ? where(equal(max(*bias, {-1}, kKeepDims), kHidden), 0, rows)
                                   : rows;
  };
  const double cap = call.real("softcap", 0);
  if (cap == 0 && !call.wants(3)) {
    return {like(guarded(attention(query, key, value, scale, bias)), call[0]), all_keys,
            all_values};
  }

  const Array scores = widen(matmul(query, swap_axes(key, 2, 3))) * scale;
  const Array capped = cap == 0 ? scores : tanh(scores / cap) * cap;
  const Array biased = bias ? capped + *bias : capped;
  const Arrays stages{scores, capped, biased, guarded(softmax(biased))};
  const std::int64_t stage = call.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode must be from 0 to 3");
  return {like(matmul(cast(stages.back(), value.dtype()), value), call[0]), all_keys, all_values,
          cast(stages[stage], query.dtype())};
}

Array rotary_embedding(const Call& call) {
  const Array x = widen(by_head(call, call[0], "num_heads"));
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim rotated = given == 0 ? x.size(3) : given;
  const auto table = [&](int input) {
    const Array rows = call.has(3) ? take(call[input], call[3], 0) : call[input];
    return expand_dims(widen(slice(rows, -1, 0, rotated / 2)), {1});
  };
  // The two parts of each pair are neighbours, or lie half the width apart.
  const bool interleaved = call.flag("interleaved");
  const int part = interleaved ? 4 : 3;
  const Array pairs = split_axis(slice(x, 3, 0, rotated), 3,
                                 interleaved ? Shape{rotated / 2, 2} : Shape{2, rotated / 2});
  const Array real = pick(pairs, part, 0);
  const Array imaginary = pick(pairs, part, 1);
  const Array cos = table(1);
  const Array sin = table(2);
  Array result =
      merge_axes(stack({real * cos - imaginary * sin, real * sin + imaginary * cos}, part), 3, 5);
  if (rotated != x.size(3))
    result = concatenate({result, slice(x, 3, rotated, x.size(3) - rotated)}, 3);
  return like(cast(result, call[0].dtype()), call[0]);
}

}  // namespace

Operators attention_operators() {
  return {{"Attention", attend}, {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace treadle::onnx
