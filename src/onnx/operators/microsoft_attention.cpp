// The attention operators of com.microsoft, as onnxruntime computes them on a CPU.

#include "onnx/operators/attention.h"

namespace treadle::onnx {
namespace {

/// Which keys a mask shows. It holds lengths, ends and then starts, or a flag for each key.
Array visible_keys(const Array& mask, const Array& query, const Dim& keys) {
  const Dim batch = query.size(0);
  const Dim queries = query.size(2);
  if (mask.rank() == 2) return expand_dims(mask > 0, {1, 2});
  if (mask.rank() == 3) return expand_dims(mask > 0, {1});
  if (mask.rank() == 4) return slice(slice(mask, 2, keys - queries, queries), 3, 0, keys) > 0;
  const Array key = cast(iota(mask.graph(), keys), mask.dtype());
  const auto bound = [&](const Dim& start) { return along(slice(mask, 0, start, batch), 0, 4); };
  const Array before_end = key < bound(0);
  return mask.guards().equal(mask.size(0), 2 * batch) ? before_end & (key >= bound(batch))
                                                      : before_end;
}

/// What Attention and MultiHeadAttention share. `past` of the keys come before the first query.
Attended attend_masked(const Call& call, const Array& query, const Array& key, const Array& value,
                       const Dim& past, int mask) {
  Graph& graph = call.graph();
  Bias bias(graph, query.dtype());
  if (call.has(mask)) {
    bias.show_only(visible_keys(call[mask], query, key.size(2)),
                   call.real("mask_filter_value", -10000));
  }
  if (call.has(5)) bias.add(call[5]);
  if (call.flag("unidirectional") && !call.guards().equal(query.size(2), 1)) {
    bias.show_only(iota(graph, key.size(2)) <= iota(graph, query.size(2), 0, 2) + past);
  }
  return attend(query, key, value, scale_of(call, query), bias);
}

Arrays projected_attention(const Call& call) {
  Array all = matmul(call[0], call[1]);
  if (call.has(2)) all = all + call[2];
  Shape widths = call.dims(-1, "qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, all.size(-1) / 3);
  require(widths.size() == 3, "qkv_hidden_sizes must be 3 numbers");
  Arrays parts = split(all, -1, widths);
  for (Array& part : parts) part = split_heads(part, call.integer("num_heads"));
  for (int i = 0; call.has(4) && i < 2; ++i) {
    parts[i + 1] = concatenate({pick(call[4], 0, i), parts[i + 1]}, 2);
  }
  const Dim past = parts[1].size(2) - parts[0].size(2);
  const Array result =
      merge_heads(attend_masked(call, parts[0], parts[1], parts[2], past, 3).result);
  if (!call.wants(1)) return {result};
  return {result, stack({parts[1], parts[2]}, 0)};
}

/// The query, key and value of MultiHeadAttention, in any of its layouts, with their biases.
Arrays heads_of(const Call& call) {
  const Dim heads = call.integer("num_heads");
  const auto unpacked = [&](int input, int part) {
    return swap_axes(pick(call[input], 3, part), 1, 2);
  };
  const bool ready = call.has(1) && call[1].rank() == 4;
  Arrays parts;
  for (int i = 0; i < 3; ++i) {
    if (call[0].rank() == 5) {
      parts.push_back(unpacked(0, i));
    } else if (i > 0 && call[1].rank() == 5) {
      parts.push_back(unpacked(1, i - 1));
    } else {
      parts.push_back(i > 0 && ready ? call[i] : split_heads(call[i], heads));
    }
  }
  // Keys and values that are split into heads come from a cache, and have had their biases.
  Dim start;
  for (int i = 0; call.has(3) && i < (ready ? 1 : 3); ++i) {
    const Dim width = parts[i].size(3);
    parts[i] = parts[i] + reshape(slice(call[3], 0, start, heads * width), {heads, 1, width});
    start += heads * width;
  }
  return parts;
}

Arrays multi_head_attention(const Call& call) {
  Arrays parts = heads_of(call);
  for (int i = 1; call.has(6) && i < 3; ++i) parts[i] = concatenate({call[5 + i], parts[i]}, 2);
  const Dim past = call.has(6) ? call[6].size(2) : 0;
  const Attended all = attend_masked(call, parts[0], parts[1], parts[2], past, 4);
  return {merge_heads(all.result), parts[1], parts[2], cast(all.biased, parts[0].dtype())};
}

/// The query, key and value of GroupQueryAttention, normalised and turned to their `positions`.
Arrays grouped_heads_of(const Call& call, const Array& positions) {
  const Dim heads = call.integer("num_heads");
  const Dim shared = call.integer("kv_num_heads");
  Arrays parts = call.has(1)
                     ? Arrays{split_heads(call[0], heads), split_heads(call[1], shared),
                              split_heads(call[2], shared)}
                     : split(split_heads(call[0], heads + 2 * shared), 1, {heads, shared, shared});
  for (int i = 0; i < 2; ++i) {
    if (call.has(14 + i)) {
      const double epsilon = call.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon",
                                       call.real("qk_norm_epsilon", 1e-6));
      parts[i] = rms_norm(parts[i], call[14 + i], epsilon);
    }
    if (!call.flag("do_rotary")) continue;
    const Array rows = call.has(9) ? call[9] : squeeze(positions, {1, 3});
    parts[i] = rotate(parts[i], take(call[7], rows, 0), take(call[8], rows, 0),
                      call.flag("rotary_interleaved"));
  }
  return parts;
}

/// A cache of `capacity` positions: `past` before `first`, then `fresh`, and then zeros.
Array extended(const std::optional<Array>& past, const Array& fresh, const Array& first,
               const Dim& capacity) {
  if (!past || past->size(2) == 0) return pad(fresh, 2, 0, capacity - fresh.size(2));
  const Array place = iota(fresh.graph(), capacity, 2, 4) - first;
  const Array old = pad(*past, 2, 0, capacity - past->size(2));
  const Array rows = broadcast_to(clip(place, 0, fresh.size(2) - 1), old.shape());
  const Array added =
      fresh.guards().equal(fresh.size(2), 1) ? fresh : take_along_axis(fresh, rows, 2);
  return where(place < 0, old, where(place < fresh.size(2), added, 0));
}

Arrays group_query_attention(const Call& call) {
  for (const int input : {12, 13}) {
    if (call.has(input)) fail(ErrorKind::unsupported, "a quantized cache is not supported");
  }
  Graph& graph = call.graph();
  const Dim queries = call[0].size(1);
  const Dim total = call.dim(6);
  require(!call.guards().less(total, queries), "total_sequence_length is less than the query's");
  // A prompt may be padded on the right, so that its length is less than the query's.
  // Looking the lengths up makes one beyond the total an error.
  const Array lengths = take(iota(graph, total), along(call[5], 0, 4), 0) + 1;
  const Array first = maximum(lengths - queries, 0);
  const Array positions = first + iota(graph, queries, 2, 4);
  const Arrays parts = grouped_heads_of(call, positions);
  const Dim capacity = call.has(3) ? call.guards().max(total, call[3].size(2)) : total;
  const Arrays cache{extended(call.maybe(3), parts[1], first, capacity),
                     extended(call.maybe(4), parts[2], first, capacity)};

  const Array key = iota(graph, total);
  Bias bias(graph, parts[0].dtype());
  if (call.has(10)) bias.add(slice(call[10], -1, 0, total));
  bias.show_only(call.flag("causal", true) ? key <= positions : key < lengths);
  const std::int64_t window = call.integer("local_window_size", -1);
  if (window > 0) bias.show_only(positions - key < window);

  // A sink is one more key, of zeros, whose value is zeros.
  const int sinks = call.has(11) || call.integer("smooth_softmax", 0) == 1 ? 1 : 0;
  if (sinks > 0) {
    const Array rest = bias.total().value();
    const Operand sink = call.has(11) ? Operand(along(cast(call[11], rest.dtype()), 1, 4)) : 0;
    bias = {graph, rest.dtype()};
    bias.add(where(iota(graph, total + 1) < total, pad(rest, -1, 0, 1), sink));
  }
  const auto seen = [&](int i) { return pad(slice(cache[i], 2, 0, total), 2, 0, sinks); };
  const Attended all =
      attend(parts[0], seen(0), seen(1), scale_of(call, parts[0]), bias, call.real("softcap", 0));
  return {merge_heads(all.result), cache[0], cache[1]};
}

Array rotate_by_position(const Call& call) {
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim pairs = given == 0 ? call[2].size(-1) : given / 2;
  require(pairs != 0, "its tables are empty");
  const std::int64_t heads = call.integer("num_heads", 0);
  const bool split = call[0].rank() == 4;
  const Array x =
      split ? call[0] : split_heads(call[0], heads > 0 ? heads : call[0].size(-1) / (2 * pairs));
  // A single number is the position of the first token.
  const Array rows = call[1].rank() == 2 && !call.guards().equal(call[1].count(), 1)
                         ? call[1]
                         : reshape(call[1], {}) + iota(call.graph(), x.size(2), 1, 2);
  const auto table = [&](int input) { return slice(take(call[input], rows, 0), -1, 0, pairs); };
  const Array result = rotate(x, table(2), table(3), call.flag("interleaved"));
  return split ? result : merge_heads(result);
}

}  // namespace

Operators microsoft_attention_operators() {
  return {
      only({"com.microsoft.Attention", projected_attention}, 6,
           {"mask_filter_value", "num_heads", "qkv_hidden_sizes", "scale", "unidirectional"}),
      only({"com.microsoft.GroupQueryAttention", group_query_attention}, 16,
           {"causal", "do_rotary", "k_norm_epsilon", "kv_num_heads", "local_window_size",
            "num_heads", "q_norm_epsilon", "qk_norm_epsilon", "rotary_interleaved", "scale",
            "smooth_softmax", "softcap"}),
      only({"com.microsoft.MultiHeadAttention", multi_head_attention}, 8,
           {"mask_filter_value", "num_heads", "scale", "unidirectional"}),
      only({"com.microsoft.RotaryEmbedding", rotate_by_position}, 4,
           {"interleaved", "num_heads", "rotary_embedding_dim", "scale"}),
  };
}

}  // namespace treadle::onnx
