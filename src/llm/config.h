#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/settings.h"
#include "treadle/dtype.h"

namespace treadle::llm {

/// A decoder of the Llama kind: RMS norms, grouped queries, rotary positions and a SiLU-gated MLP.
struct Config {
  std::string architecture;  ///< "llama", "mistral", "qwen2" or "qwen3".
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;  ///< The most positions that it was made for.
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;  ///< Divides `heads`.
  std::int64_t head_width = 0;
  float norm_epsilon = 0;
  /// Whether each head of the queries and keys is normalized before it is rotated.
  bool head_norms = false;
  /// For each layer, how many keys a query sees, its own included, or 0 for all.
  std::vector<std::int64_t> windows;
  /// Radians for each position, with any scaling applied. Frequency `i` turns elements `i` and
  /// `i + head_width / 2` of a head, whatever order the file has.
  std::vector<float> rotary_frequencies;
  float rotary_gain = 1;  ///< Multiplies the sines and cosines.
  std::optional<std::int64_t> start_token;
  std::vector<std::int64_t> stop_tokens;
  /// Whether the embeddings are also the output's matrix.
  bool tied = false;
  /// Which projections add a bias: those to queries, keys and values, from the heads, of the MLP.
  bool head_biases = false;
  bool output_bias = false;
  bool mlp_biases = false;
  /// The float type of most weights, or f16 if they are quantized.
  DType dtype = DType::f32;
};

// These refuse any setting that would change the result and is not implemented. Their errors are
// those of the readers in formats/tensors.h.

/// Reads Hugging Face's config.json.
Config read_config(const formats::Settings& settings);
/// Adds what generation_config.json says.
void read_generation_config(const formats::Settings& settings, Config& config);
/// Reads a GGUF file's metadata. The vocabulary, ties and biases are left to its tensors.
Config read_gguf_config(const formats::Settings& metadata);

}  // namespace treadle::llm
