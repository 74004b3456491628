#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "treadle/plan.h"
#include "treadle/progress.h"
#include "treadle/tensor.h"

/// Language models, on token ids.
///
///     const llm::Model model("SmolLM2-135M-Instruct", {.device = "auto"});
///     for (const llm::Token token : model.generate(prompt, {.max_tokens = 64})) show(token);
namespace treadle::llm {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

struct ModelOptions {
  /// "cpu", "cuda", "cuda:1" or "auto". Empty stands for TREADLE_DEVICE, else "cpu".
  std::string device;
  /// With f16 or bf16, the factors of products are rounded to that type, as in a `Session`.
  DType precision = DType::f32;
  /// The type of the key-value cache. By default it is `precision`.
  std::optional<DType> cache_type = {};
  /// The most positions of a sequence. By default it is what the model was made for, or on a device
  /// without virtual memory as many of those as 512 MiB of cache hold.
  std::optional<std::int64_t> context = {};
  /// The block format to which float matrices are rounded, such as "q8_0". Empty leaves them.
  std::string quantize = {};
  /// Whether a product by quantized weights rounds its other factor to bytes, and runs on integers.
  bool round_activations = true;
  Progress progress = {};
};

struct ModelInfo {
  std::string architecture;  ///< Such as "llama".
  std::string device;        ///< In full, such as "cuda:0".
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::optional<Token> start_token;
  Tokens stop_tokens;
};

struct GenerationOptions {
  /// Without it, a sequence ends at a stop token or with the context. With it, a context that is
  /// full before then is an error.
  std::optional<std::int64_t> max_tokens = {};
  /// Divides the logits. 0 takes the likeliest token, and makes the next three irrelevant.
  double temperature = 0;
  /// Draws only from so many of the likeliest tokens. 0 is no limit.
  std::int64_t top_k = 0;
  /// Of those, draws only from the fewest likeliest that have this much probability together.
  double top_p = 1;
  /// By default, each generation has another.
  std::optional<std::uint64_t> seed = {};
  /// Each is the last token of its sequence. By default they are the model's.
  std::optional<Tokens> stop_tokens = {};
};

/// What a model has done since it was loaded.
struct Statistics {
  std::int64_t compilations = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t reused_tokens = 0;  ///< Those of the prompts that a cache held already.
};

class Engine;

/// Sequences that grow together. One thread uses it at a time. It may be dropped at any point, and
/// may outlive its model.
class TREADLE_API Batch {
 public:
  Batch(Batch&&) noexcept;
  Batch& operator=(Batch&&) noexcept;
  ~Batch();

  /// For each sequence its next token, or nothing if it has ended. Empty once all have, and after a
  /// call that threw.
  std::vector<std::optional<Token>> next();

 private:
  friend class Model;
  class State;
  explicit Batch(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// The new tokens of one sequence, as a range that can be read once.
class Generation {
 public:
  class Iterator {
   public:
    using value_type = Token;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Generation& source) : source_(&source), token_(source.next()) {}
    Token operator*() const { return token_.value(); }
    Iterator& operator++() { return *this = Iterator(*source_); }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !token_; }

   private:
    Generation* source_;
    std::optional<Token> token_;
  };

  explicit Generation(Batch batch) : batch_(std::move(batch)) {}

  std::optional<Token> next() {
    const std::vector<std::optional<Token>> tokens = batch_.next();
    return tokens.empty() ? std::nullopt : tokens.front();
  }
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  Batch batch_;
};

/// A Hugging Face folder or a GGUF file, compiled for a device. Any number of threads may use it at
/// once. Every failure is an `Error`, after which it is as usable as before. Copies are the same
/// model.
///
/// A generation leaves its key-value cache to the next, which reads only the part of its prompt
/// that differs. So each turn of a chat passes the whole conversation, and pays for what is new.
class TREADLE_API Model {
 public:
  explicit Model(const std::string& path, const ModelOptions& options = {});

  const ModelInfo& info() const;
  /// A GGUF file's metadata as a JSON object, which holds its tokenizer. Empty for a folder.
  std::string metadata() const;
  Statistics statistics() const;

  /// These check their arguments at once, and do the work as tokens are asked for.
  Generation generate(Tokens prompt, const GenerationOptions& options = {}) const {
    return Generation(generate_batch({std::move(prompt)}, options));
  }
  Batch generate_batch(std::vector<Tokens> prompts, const GenerationOptions& options = {}) const;

  /// f32[tokens - first, vocabulary] in host memory: the logits of what follows each token from
  /// `first` on. A negative one counts from the end.
  Tensor logits(std::span<const Token> tokens, std::int64_t first = 0) const;

  /// The kernels that continue a sequence of `length` tokens by `rows` more, with their median
  /// times. One row is a step of decoding, and more are a chunk of a prompt.
  Plan profile(std::int64_t length = 0, std::int64_t rows = 1, int repeats = 10) const;

 private:
  std::shared_ptr<Engine> engine_;
};

}  // namespace treadle::llm
