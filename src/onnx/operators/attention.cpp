#include "onnx/operators/attention.h"

#include <cmath>

#include "ops/rotary.h"

namespace treadle::onnx {
namespace {

/// `x` as [batch, head, position, width]. With 3 axes, the attribute `heads` splits its last.
Array by_head(const Call& call, const Array& x, std::string_view heads) {
  return x.rank() == 4 ? x : split_heads(x, x.rank() == 3 ? call.integer(heads) : 1);
}

/// Undoes `by_head` for a result that is shaped like `original`.
Array like(const Array& x, const Array& original) {
  return original.rank() == 4 ? x : merge_heads(x);
}

/// The mask, each batch entry's number of keys, causality and windows.
Bias bias_of(const Call& call, DType dtype, const Dim& queries, const Dim& keys) {
  Graph& graph = call.graph();
  Bias bias(graph, dtype);
  if (call.has(3)) {
    const Array mask = call[3];
    const Dim missing = mask.size(-1) == 1 ? 0 : keys - mask.size(-1);
    if (mask.dtype() == DType::boolean) {
      bias.show_only(pad(mask, -1, 0, missing, false));
    } else {
      bias.add(pad(cast(mask, compute_type(dtype)), -1, 0, missing, kHidden));
    }
  }
  const Array key = iota(graph, keys);
  Array query = iota(graph, queries, 0, 2);
  if (call.has(4)) query = query + call[4].size(2);
  if (call.has(6)) {
    const Array count = along(call[6], 0, 4);
    bias.show_only(key < count);
    if (!call.has(4)) query = query + (count - queries);
  }
  const std::int64_t left = call.integer("left_window_size", -1);
  const std::int64_t right = call.flag("is_causal") ? 0 : call.integer("right_window_size", -1);
  if (left >= 0) bias.show_only(query - key <= left);
  if (right >= 0) bias.show_only(key - query <= right);
  return bias;
}

Arrays standard_attention(const Call& call) {
  const Array query = by_head(call, call[0], "q_num_heads");
  const auto with_past = [&](int input, int past) {
    const Array x = by_head(call, call[input], "kv_num_heads");
    return call.has(past) ? concatenate({call[past], x}, 2) : x;
  };
  const Array key = with_past(1, 4);
  const Array value = with_past(2, 5);
  const Bias bias = bias_of(call, query.dtype(), query.size(2), key.size(2));
  // A query that sees no key gives zeros. Causality alone always leaves it the first.
  const bool may_see_nothing =
      call.has(3) || call.has(6) || call.integer("left_window_size", -1) >= 0;
  const auto guarded = [&](const Array& rows) {
    if (!may_see_nothing) return rows;
    return where(equal(max(bias.total().value(), {-1}, kKeepDims), kHidden), 0, rows);
  };
  const Attended all =
      attend(query, key, value, scale_of(call, query), bias, call.real("softcap", 0));
  const Arrays stages{all.scores, all.capped, all.biased, guarded(all.weights)};
  const std::int64_t stage = call.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode must be from 0 to 3");
  return {like(guarded(all.result), call[0]), key, value, cast(stages[stage], query.dtype())};
}

Array flex_attention(const Call& call) {
  const Array query = call[0];
  require(query.rank() == 4, "its query must have 4 axes, not be ", query.type());
  const auto modified = [&](std::string_view name, const Array& x) {
    if (call.find(name) == nullptr) return x;
    const Values results = call.run(name, {x});
    require(results.size() == 1, "its ", name, " must have one output");
    return tensor_of(results[0], name);
  };
  const DType precision = call.dtype("softmax_precision", compute_type(query.dtype()));
  const Array scores =
      attend(query, call[1], call[2], scale_of(call, query), {call.graph(), precision}).scores;
  const Array weights =
      modified("prob_mod", softmax(modified("score_mod", cast(scores, precision))));
  return matmul(cast(weights, query.dtype()), share_heads(call[2], query.size(1)));
}

Array rotary_embedding(const Call& call) {
  const Array x = by_head(call, call[0], "num_heads");
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](int input) {
    const Array rows = call.has(3) ? take(call[input], call[3], 0) : call[input];
    return slice(rows, -1, 0, (given == 0 ? x.size(3) : given) / 2);
  };
  return like(rotate(x, table(1), table(2), call.flag("interleaved")), call[0]);
}

}  // namespace

Array split_heads(const Array& x, const Dim& heads) {
  require(x.rank() == 3 && x.guards().less(0, heads), x.type(), " cannot be split into ", heads,
          " heads");
  return swap_axes(split_axis(x, 2, {heads, x.size(2) / heads}), 1, 2);
}

Array merge_heads(const Array& x) { return merge_axes(swap_axes(x, 1, 2), 2, 4); }

Array share_heads(const Array& x, const Dim& heads) {
  require(x.rank() == 4 && x.size(1) != 0 && x.guards().equal(heads % x.size(1), 0), heads,
          " heads cannot share those of ", x.type());
  return repeat(x, 1, heads / x.size(1));
}

double scale_of(const Call& call, const Array& query) {
  const double given = call.real("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(static_cast<double>(call.guards().pin(query.size(-1))));
}

void Bias::add(const Array& term) {
  const Array wide = cast(term, zero_.dtype());
  total_ = total_ ? *total_ + wide : wide;
}

void Bias::show_only(const Array& visible, double penalty) {
  const Array before = total_.value_or(zero_);
  total_ = penalty == kHidden ? where(visible, before, kHidden)
                              : where(visible, before, before + penalty);
}

Attended attend(const Array& query, const Array& key, const Array& value, double scale,
                const Bias& bias, double cap) {
  const Array keys = share_heads(key, query.size(1));
  const Array values = share_heads(value, query.size(1));
  const Array scores = widen(matmul(query, swap_axes(keys, 2, 3))) * scale;
  const Array capped = cap == 0 ? scores : tanh(scores / cap) * cap;
  const Array biased = bias.total() ? capped + *bias.total() : capped;
  const Array weights = softmax(biased);
  return {scores, capped, biased, weights,
          cap == 0 ? attention(query, keys, values, scale, bias.total())
                   : matmul(cast(weights, value.dtype()), values)};
}

Array rotate(const Array& x, const Array& cosines, const Array& sines, bool interleaved) {
  return rotary(x, expand_dims(cosines, {1}), expand_dims(sines, {1}), interleaved);
}

Operators attention_operators() {
  return {{"Attention", standard_attention},
          {"RotaryEmbedding", rotary_embedding},
          {"ai.onnx.preview.FlexAttention", flex_attention}};
}

}  // namespace treadle::onnx
