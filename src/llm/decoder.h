#pragma once

#include "llm/checkpoint.h"

namespace treadle::llm {

/// How the keys of a layer lie in memory, and so its values: as [sequence, head, position, width]
/// or as [sequence, position, head, width].
struct CacheLayout {
  DType dtype = DType::f32;
  std::int64_t capacity = 0;
  bool by_head = true;

  TensorType type(const Config& config, std::int64_t sequences) const;
};

/// What a decoder remembers of earlier tokens.
struct Past {
  CacheLayout layout;
  ops::Arrays caches;  ///< For each layer, the keys and then the values.
  /// How many positions of the cache may be read. All those in use lie below it.
  Dim span;
};

/// The logits that follow i32 `tokens` of [sequence, row], whose first rows have the positions
/// `starts`. It adds their keys and values to `past`.
ops::Array decode(const Checkpoint& weights, const ops::Array& tokens, const ops::Array& starts,
                  Past& past);

}  // namespace treadle::llm
