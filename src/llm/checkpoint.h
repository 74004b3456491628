#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "llm/config.h"
#include "ops/array.h"

namespace treadle::llm {

struct WeightOptions {
  /// The block format to which float matrices are rounded, such as "q8_0". Empty leaves them.
  std::string quantize;
  /// Whether a product by quantized weights rounds its other factor to bytes, and runs on integers.
  bool round_activations = true;
};

/// A Hugging Face folder or a GGUF file, mapped. Its errors are `ErrorKind::model`.
///
/// Parts have Hugging Face's names, without "model." and ".weight":
///   embed_tokens, norm, lm_head (which is embed_tokens if they are tied),
///   layers.N.{input_layernorm, post_attention_layernorm},
///   layers.N.self_attn.{q_proj, k_proj, v_proj, o_proj, q_norm, k_norm},
///   layers.N.mlp.{gate_proj, up_proj, down_proj}.
/// Each is the same constant in every graph, so programs share what a device makes of it.
class Checkpoint {
 public:
  /// Checks that every tensor is there, in the shape that the configuration gives it.
  explicit Checkpoint(const std::string& path, const WeightOptions& options = {});

  const Config& config() const;

  /// A norm's weight, as a vector.
  ops::Array gain(Graph& graph, std::string_view name, DType dtype) const;
  /// `x` of [..., inputs] times a projection, plus its bias if it has one, in the type of `x`.
  ops::Array project(std::string_view name, const ops::Array& x) const;
  /// The embeddings of integer `tokens`, along a new last axis.
  ops::Array embed(const ops::Array& tokens, DType dtype) const;

  /// Gives back the pages of a constant that a device has read. For `LoadOptions::consumed`.
  void release(const Literal& source) const;
  /// Throws if a file was overwritten since it was opened. Call it before loading a program.
  void check_unchanged() const;

  /// A GGUF file's metadata as a JSON object, which holds its tokenizer. Empty for a folder.
  std::string metadata() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace treadle::llm
