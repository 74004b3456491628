#include "llm/sequences.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <random>

#include "api/plans.h"
#include "base/error.h"

namespace treadle::llm {
namespace {

constexpr std::size_t kMostInstances = 16;
/// Tokens, positions, logits and settings all have this size.
constexpr std::int64_t kWord = 4;
/// The most logits of one chunk.
constexpr std::int64_t kMostLogits = std::int64_t{16} << 20;

SamplerKind sampler_for(const GenerationOptions& options, std::int64_t vocabulary) {
  // One program serves the usual values of top k.
  constexpr std::uint64_t kFewestSorted = 64;
  if (options.temperature == 0 || options.top_k == 1) return {};
  if (options.top_k == 0 || options.top_k >= vocabulary) {
    return {.greedy = false, .nucleus = options.top_p < 1};
  }
  const auto sorted = std::bit_ceil(std::max<std::uint64_t>(options.top_k, kFewestSorted));
  return {.greedy = false, .sorted = std::min(static_cast<std::int64_t>(sorted), vocabulary)};
}

std::vector<std::uint32_t> key_for(const std::optional<std::uint64_t>& seed) {
  if (seed) return {static_cast<std::uint32_t>(*seed >> 32U), static_cast<std::uint32_t>(*seed)};
  std::random_device entropy;
  return {entropy(), entropy()};
}

}  // namespace

Sequences::Sequences(Programs& programs, std::int64_t count)
    : programs_(programs),
      device_(programs.device().device),
      vocabulary_(programs.checkpoint().config().vocabulary),
      cache_(device_, programs.checkpoint().config(), programs.layout(), count),
      context_(device_),
      tokens_(allocate(*device_, std::max(count, kChunkRows) * kWord, "tokens")),
      positions_(allocate(*device_, count * kWord, "positions")),
      logits_(allocate(*device_, count * vocabulary_ * kWord, "logits")),
      settings_(allocate(*device_, 3 * kWord, "sampling")),
      key_(allocate(*device_, 2 * kWord, "sampling")),
      log_(allocate(*device_, count * kMostAhead * kWord, "tokens")),
      texts_(count) {}

Sequences::~Sequences() {
  try {
    if (!is_inherited(*device_)) wait();
  } catch (const Error&) {
    return;  // A device that has failed runs nothing more.
  }
}

void Sequences::wait() {
  if (std::exchange(launched_, 0) > 0) device_->synchronize();
}

std::int64_t Sequences::known(std::int64_t sequence, std::span<const Token> tokens) const {
  return std::ranges::mismatch(tokens, texts_[sequence]).in1 - tokens.begin();
}

std::int64_t Sequences::span_for(std::int64_t length) const {
  const auto doubled = std::bit_ceil<std::uint64_t>(std::max(length, kSpanUnit));
  return std::min(static_cast<std::int64_t>(doubled), programs_.layout().capacity);
}

Instance& Sequences::prepare(const Request& request) {
  const auto known = std::ranges::find(instances_, request, &std::pair<Request, Instance>::first);
  if (known != instances_.end()) {
    instances_.splice(instances_.begin(), instances_, known);
  } else {
    if (instances_.size() == kMostInstances) instances_.pop_back();
    instances_.emplace_front(request, Instance(programs_.get(request), programs_.sizes(request)));
    context_.reserve(instances_.front().second);
  }
  return instances_.front().second;
}

Instance& Sequences::prepare_decoder(const Request& request, std::int64_t first_sequence) {
  Instance& decoder = prepare(request);
  cache_.extend(request.span);
  decoder.bind_input(0, tokens_.get());
  decoder.bind_input(1, positions_.get());
  for (int i = 0; i < cache_.count(); ++i)
    decoder.bind_input(2 + i, cache_.data(i, first_sequence));
  return decoder;
}

Instance& Sequences::prepare_step(std::int64_t length) {
  Instance& step = prepare_decoder({Step{count()}, span_for(length)}, 0);
  step.bind_output(0, logits_.get());
  return step;
}

/// The rows of padding leave keys past the end, where nothing sees them before they are replaced.
Instance& Sequences::prepare_chunk(std::int64_t sequence, std::span<const Token> tokens,
                                   bool logits) {
  const std::int64_t start = std::ssize(texts_[sequence]);
  const std::int64_t rows = round_up(std::ssize(tokens), programs_.row_unit()).value();
  Instance& chunk = prepare_decoder({Chunk{logits}, span_for(start + rows), rows}, sequence);
  if (logits) chunk.bind_output(0, context_.stage_output(0, rows * vocabulary_ * kWord));
  Tokens padded(tokens.begin(), tokens.end());
  padded.resize(rows, tokens.back());
  upload(tokens_, padded);
  upload(positions_, std::vector{static_cast<std::int32_t>(start)});
  return chunk;
}

void Sequences::feed(std::int64_t sequence, std::span<const Token> tokens,
                     std::span<float> logits) {
  const bool scores = !logits.empty();
  const std::int64_t fitting =
      round_up(1 + kMostLogits / vocabulary_, programs_.row_unit()).value();
  const std::size_t most = scores ? std::min(fitting, kChunkRows) : kChunkRows;
  for (std::size_t done = 0; done < tokens.size(); done += most) {
    const std::span<const Token> part = tokens.subspan(done, std::min(most, tokens.size() - done));
    context_.run(prepare_chunk(sequence, part, scores));
    texts_[sequence].insert(texts_[sequence].end(), part.begin(), part.end());
    if (!scores) continue;
    const auto bytes =
        std::as_writable_bytes(logits.subspan(done * vocabulary_, part.size() * vocabulary_));
    device_->download(bytes, context_.stage_output(0, std::ssize(bytes)), 0);
  }
}

std::int64_t Sequences::read(std::int64_t sequence, std::span<const Token> tokens) {
  wait();
  const std::int64_t reused = known(sequence, tokens);
  texts_[sequence].resize(reused);
  feed(sequence, tokens.subspan(reused), {});
  return reused;
}

void Sequences::score(std::span<const Token> tokens, std::span<float> logits) {
  feed(0, tokens, logits);
}

void Sequences::start(const Tokens& tokens, const GenerationOptions& options) {
  std::vector<std::int32_t> positions;
  for (const Tokens& text : texts_) positions.push_back(static_cast<std::int32_t>(text.size()));
  next_ = tokens;
  upload(tokens_, tokens);
  upload(positions_, positions);
  sampler_ = sampler_for(options, vocabulary_);
  if (sampler_.greedy) return;
  const auto normal = [](double x) {
    using Limits = std::numeric_limits<float>;
    return static_cast<float>(std::clamp<double>(x, Limits::min(), Limits::max()));
  };
  upload(settings_, std::vector{normal(options.temperature), static_cast<float>(options.top_k),
                                normal(options.top_p)});
  upload(key_, key_for(options.seed));
}

void Sequences::launch(std::int64_t steps) {
  const std::size_t longest = std::ranges::max(texts_ | std::views::transform(&Tokens::size));
  Instance& step = prepare_step(static_cast<std::int64_t>(longest) + steps);
  Instance& choice = prepare({Choice{count(), sampler_}});
  for (int number = 0; const auto* input : {&logits_, &settings_, &key_, &log_, &positions_}) {
    choice.bind_input(number++, input->get());
  }
  choice.bind_output(0, tokens_.get());
  while (launched_ < steps) {
    ++launched_;
    context_.submit(step);
    context_.submit(choice);
  }
}

std::vector<Tokens> Sequences::collect() {
  Tokens log(count() * kMostAhead);
  require_usable(*device_);
  device_->download(std::as_writable_bytes(std::span(log)), log_.get(), 0);
  std::vector<Tokens> steps(std::exchange(launched_, 0));
  for (Tokens& chosen : steps) {
    for (std::int64_t i = 0; i < count(); ++i) {
      const std::int64_t position = std::ssize(texts_[i]);
      if (position == programs_.context()) continue;
      texts_[i].push_back(std::exchange(next_[i], log[i * kMostAhead + position % kMostAhead]));
    }
    chosen = next_;
  }
  return steps;
}

Plan Sequences::profile(std::int64_t length, std::int64_t rows, int repeats) {
  read(0, Tokens(length));
  if (rows == 1) start({0}, {});
  Instance& decoder =
      rows == 1 ? prepare_step(length + 1) : prepare_chunk(0, Tokens(rows), /*logits=*/false);
  context_.run(decoder);
  Plan plan = describe(decoder.executable(), decoder.sizes());
  set_medians(plan, repeats, [&] { return context_.profile(decoder); });
  return plan;
}

}  // namespace treadle::llm
