// Layers of language models that hand a state of fixed size from one call to the next.

#include "onnx/operators/attention.h"

namespace treadle::onnx {
namespace {

/// One token of linear attention. The state is [batch, head, key, value], and the token's arrays
/// broadcast against it, but for the query, which has a row for each head that shares the state.
Arrays linear_step(const Arrays& in, bool gated, bool delta, bool keeps_states) {
  const Array& query = in[1];
  const Array& key = in[2];
  Array state = gated ? in[0] * in[4] : in[0];
  const Array update = delta ? in.back() * (in[3] - sum(state * key, {2}, kKeepDims)) : in[3];
  state = state + key * update;
  Arrays results{state, sum(expand_dims(query, {4}) * expand_dims(state, {2}), {3})};
  if (keeps_states) results.push_back(state);
  return results;
}

Arrays linear_attention(const Call& call) {
  const auto rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool gated = rule.starts_with("gated");
  const bool delta = rule.ends_with("delta");
  const Dim key_heads = call.integer("kv_num_heads");
  const Dim heads = call.integer("v_num_heads", 0) == 0 ? key_heads : call.integer("v_num_heads");
  const Array given = split_heads(widen(call[0]), call.integer("q_num_heads"));
  // Everything that the steps read has time first.
  const auto steps = [&](const Array& x, int added) {
    return move_axis(expand_dims(share_heads(x, heads), {added}), 2, 0);
  };
  const Dim readers = call.guards().max(given.size(1), heads);
  const Array query =
      move_axis(split_axis(share_heads(given, readers), 1, {heads, readers / heads}), 3, 0);
  // A key may have fewer heads than it says, as many as the query.
  const Array key = steps(split_heads(widen(call[1]), call[1].size(2) / given.size(3)), 4);
  const Array value = steps(split_heads(widen(call[2]), heads), 3);
  const TensorType type{query.dtype(), {given.size(0), heads, given.size(3), value.size(4)}};
  require(!call.has(3) || call.guards().equal(call[3].shape(), type.shape),
          "its state must have the shape ", type.shape);
  Arrays operands{call.has(3) ? cast(call[3], type.dtype) : full(call.graph(), type, 0), query, key,
                  value};
  if (gated) operands.push_back(steps(split_heads(exp(widen(call[4])), heads), 4));
  if (delta) operands.push_back(steps(split_heads(widen(call[5]), call[5].size(2)), 4));

  std::vector<TensorType> types = types_of(operands);
  for (TensorType& each : std::span(types).subspan(1)) each.shape.erase(each.shape.begin());
  const Subgraph body = trace(call.graph(), types, [&](Graph&, const Arrays& in) {
    return linear_step(in, gated, delta, call.wants(2));
  });
  const Arrays results = apply_all(call.graph(), prim::Scan{body, query.size(0), 0, 1}, operands);
  const DType kept = call[call.has(3) ? 3 : 0].dtype();
  const Array output = merge_axes(swap_axes(results[1], 0, 1), 2, 5) * scale_of(call, given);
  Arrays outputs{cast(output, call[0].dtype()), cast(results[0], kept)};
  if (call.wants(2)) outputs.push_back(cast(swap_axes(results[2], 0, 1), kept));
  return outputs;
}

Arrays causal_convolution(const Call& call) {
  const Array x = call[0];
  const std::int64_t dilation = call.integer("dilation", 1);
  require(x.rank() == 3 && call[1].rank() == 3 && dilation > 0,
          "it takes an input and a weight with 3 axes, and a positive dilation");
  const Dim history = (call[1].size(2) - 1) * dilation;
  require(!call.has(3) || call.guards().equal(call[3].size(2), history), "its state must hold ",
          history, " samples");
  const Array all = call.has(3) ? concatenate({call[3], x}, 2) : pad(x, 2, history, 0);
  Array result =
      conv(widen(all), widen(call[1]), {.dilations = {dilation}}, call.guards().pin(x.size(1)));
  if (call.has(2)) result = result + along(widen(call[2]), 1, 3);
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") result = silu(result);
  return {cast(result, x.dtype()), slice(all, 2, x.size(2), history)};
}

}  // namespace

Operators stateful_operators() {
  return {
      {"CausalConvWithState", causal_convolution},
      {"LinearAttention", linear_attention},
      only({"com.microsoft.CausalConvWithState", causal_convolution}, 4,
           {"activation", "dilation", "ndim"}),
      only({"com.microsoft.LinearAttention", linear_attention}, 6,
           {"chunk_size", "kv_num_heads", "q_num_heads", "scale", "update_rule"}),
  };
}

}  // namespace treadle::onnx
