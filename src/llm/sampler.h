#pragma once

#include "device/target.h"
#include "ops/array.h"

namespace treadle::llm {

/// Those options of sampling that decide its code.
struct SamplerKind {
  bool greedy = true;
  /// How many of the likeliest tokens are sorted, which is at least the top k. With 0, none are.
  std::int64_t sorted = 0;
  /// Whether the top p are sought among all tokens.
  bool nucleus = false;

  bool operator==(const SamplerKind&) const = default;
};

/// The other options, as f32 scalars.
struct SamplerSettings {
  ops::Array temperature;
  ops::Array top_k;
  ops::Array top_p;
};

/// Stands for the token of a row whose logits hold a NaN, or no finite greatest.
inline constexpr std::int32_t kNoToken = -1;

/// An i32 token for each row of f32 `logits`. Each row has one of the random `keys`.
ops::Array sample(const ops::Array& logits, const ops::Array& keys, const SamplerKind& kind,
                  const SamplerSettings& settings, const Target& target);

}  // namespace treadle::llm
