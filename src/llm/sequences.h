#pragma once

#include <list>
#include <span>
#include <vector>

#include "llm/cache.h"
#include "llm/programs.h"
#include "runtime/context.h"

namespace treadle::llm {

/// Some sequences on a device: their cache, and the memory and recordings that continue them. One
/// thread uses it at a time. After an `Interrupted` it is usable, but after an `Error` it is not.
class Sequences {
 public:
  Sequences(Programs& programs, std::int64_t count);
  Sequences(const Sequences&) = delete;
  Sequences& operator=(const Sequences&) = delete;
  ~Sequences();

  std::int64_t count() const { return std::ssize(texts_); }
  /// How many of the first `tokens` the cache of a sequence holds.
  std::int64_t known(std::int64_t sequence, std::span<const Token> tokens) const;

  /// Makes the cache of a sequence hold `tokens`, and gives how many of them it held already.
  std::int64_t read(std::int64_t sequence, std::span<const Token> tokens);
  /// Adds `tokens` to the first sequence, and writes the logits that follow each.
  void score(std::span<const Token> tokens, std::span<float> logits);

  /// Prepares for steps. The first takes one of `tokens` for each sequence, after all that it
  /// holds.
  void start(const Tokens& tokens, const GenerationOptions& options);
  /// Queues up to `kMostAhead` steps, each of which takes the tokens that the one before chose.
  void launch(std::int64_t steps);
  /// Waits for those steps, and gives the tokens of each. Past the context they mean nothing.
  std::vector<Tokens> collect();

  Plan profile(std::int64_t length, std::int64_t rows, int repeats);

 private:
  /// The span that holds `length` positions. It doubles, so that there are few recordings.
  std::int64_t span_for(std::int64_t length) const;
  /// The device must have finished the queued steps.
  Instance& prepare(const Request& request);
  Instance& prepare_decoder(const Request& request, std::int64_t first_sequence);
  Instance& prepare_step(std::int64_t length);
  Instance& prepare_chunk(std::int64_t sequence, std::span<const Token> tokens, bool logits);
  void feed(std::int64_t sequence, std::span<const Token> tokens, std::span<float> logits);
  void wait();
  template <class T>
  void upload(const std::shared_ptr<void>& to, const std::vector<T>& values) {
    device_->upload(to.get(), 0, std::as_bytes(std::span(values)));
  }

  Programs& programs_;
  std::shared_ptr<Device> device_;
  std::int64_t vocabulary_;
  Cache cache_;
  Context context_;
  std::shared_ptr<void> tokens_;
  std::shared_ptr<void> positions_;
  std::shared_ptr<void> logits_;
  std::shared_ptr<void> settings_;
  std::shared_ptr<void> key_;
  std::shared_ptr<void> log_;
  std::list<std::pair<Request, Instance>> instances_;  ///< The latest to be used is first.

  std::vector<Tokens> texts_;  ///< What the cache holds.
  Tokens next_;                ///< What the first step that is not yet collected takes.
  SamplerKind sampler_;
  std::int64_t launched_ = 0;
};

}  // namespace treadle::llm
