#include "llm/decoder.h"

#include <cmath>
#include <limits>

#include "base/text.h"
#include "ops/ops.h"
#include "ops/rotary.h"

namespace treadle::llm {
namespace {

using ops::Array;

/// Activations are [sequence, row, width], or split into [sequence, row, head, width].
class Decoder {
 public:
  Decoder(const Checkpoint& weights, const Array& positions, Past& past)
      : weights_(weights),
        config_(weights.config()),
        graph_(positions.graph()),
        positions_(positions),
        past_(past) {}

  Array logits(const Array& tokens) {
    Array x = weights_.embed(tokens, DType::f32);
    for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
      const std::string name = cat("layers.", layer, '.');
      x = x + attend(name + "self_attn.", layer, norm(name + "input_layernorm", x));
      x = x + feed_forward(name + "mlp.", norm(name + "post_attention_layernorm", x));
    }
    return project("lm_head", norm("norm", x));
  }

 private:
  Array project(const std::string& name, const Array& x) {
    graph_.set_origin(name);
    return weights_.project(name, x);
  }

  Array norm(const std::string& name, const Array& x) {
    graph_.set_origin(name);
    return rms_norm(x, weights_.gain(graph_, name, x.dtype()), config_.norm_epsilon);
  }

  Array feed_forward(const std::string& name, const Array& x) {
    const Array gate = silu(project(name + "gate_proj", x));
    return project(name + "down_proj", gate * project(name + "up_proj", x));
  }

  Array attend(const std::string& name, std::int64_t layer, const Array& x) {
    const auto heads = [&](const char* part, std::int64_t count) {
      return split_axis(project(name + part, x), 2, {count, config_.head_width});
    };
    Array query = heads("q_proj", config_.heads);
    Array key = heads("k_proj", config_.key_heads);
    const Array value = heads("v_proj", config_.key_heads);
    if (config_.head_norms) {
      query = norm(name + "q_norm", query);
      key = norm(name + "k_norm", key);
    }
    graph_.set_origin(name + "cache");
    query = swap_axes(rotate(query), 1, 2);
    const Array keys = remember(past_.caches[2 * layer], rotate(key));
    const Array values = remember(past_.caches[2 * layer + 1], value);
    const Array mixed = attention(query, keys, values, 1 / std::sqrt(config_.head_width),
                                  mask(config_.windows[layer]));
    return project(name + "o_proj", merge_axes(swap_axes(mixed, 1, 2), 2, 4));
  }

  Array rotate(const Array& x) const {
    const auto bytes = std::as_bytes(std::span(config_.rotary_frequencies));
    const Array frequencies = ops::constant(
        graph_, {DType::f32, {config_.head_width / 2}, std::vector(bytes.begin(), bytes.end())});
    const Array angles = expand_dims(cast(positions_, DType::f32), {2, 3}) * frequencies;
    return rotary(x, ops::map(Fn::cos, {angles}) * config_.rotary_gain,
                  ops::map(Fn::sin, {angles}) * config_.rotary_gain);
  }

  /// Writes `heads` to `cache`, and gives all that it holds as [sequence, head, position, width],
  /// with a head for each of the query's.
  Array remember(Array& cache, const Array& heads) const {
    const int axis = past_.layout.by_head ? 2 : 1;
    const Array updates = move_axis(cast(heads, cache.dtype()), 1, axis);
    const Array places = move_axis(expand_dims(positions_, {2, 3}), 1, axis);
    prim::Scatter write{.follows = axis_range(0, 4), .unique = true};
    write.follows[axis] = prim::kIndexed;
    cache = ops::apply(write, {cache, updates, broadcast_to(places, updates.shape())});
    const Array known = move_axis(slice(cache, axis, 0, past_.span), axis, 2);
    return repeat(cast(known, DType::f32), 1, config_.heads / config_.key_heads);
  }

  /// A query sees its own key and those before it, or only the last `window` of them.
  Array mask(std::int64_t window) const {
    const Array query = expand_dims(positions_, {1, 3});
    const Array key = cast(ops::iota(graph_, past_.span), DType::i32);
    Array visible = key <= query;
    if (window > 0 && window < past_.layout.capacity) visible = visible & (key > query - window);
    return where(visible, ops::constant(graph_, Scalar::of(DType::f32, 0)),
                 -std::numeric_limits<double>::infinity());
  }

  const Checkpoint& weights_;
  const Config& config_;
  Graph& graph_;
  Array positions_;  ///< [sequence, row]
  Past& past_;
};

}  // namespace

TensorType CacheLayout::type(const Config& config, std::int64_t sequences) const {
  Shape shape{sequences, capacity, config.key_heads, config.head_width};
  if (by_head) std::swap(shape[1], shape[2]);
  return {dtype, shape};
}

Array decode(const Checkpoint& weights, const Array& tokens, const Array& starts, Past& past) {
  const Array rows = cast(ops::iota(tokens.graph(), tokens.size(1)), DType::i32);
  return Decoder(weights, expand_dims(starts, {1}) + rows, past).logits(tokens);
}

}  // namespace treadle::llm
