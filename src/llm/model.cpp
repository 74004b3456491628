#include "treadle/llm.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/error.h"
#include "llm/sequences.h"
#include "treadle/interruption.h"

namespace treadle::llm {

/// What the copies of a model and its generations share.
class Engine {
 public:
  Engine(const std::string& path, const ModelOptions& options) : programs(path, options) {
    const Config& config = programs.checkpoint().config();
    info = {config.architecture, programs.device().name, config.vocabulary, programs.context()};
    if (config.start_token) info.start_token = static_cast<Token>(*config.start_token);
    info.stop_tokens.assign(config.stop_tokens.begin(), config.stop_tokens.end());
  }

  /// Of the idle sequences, those that hold the most of these prompts, or else new ones.
  std::unique_ptr<Sequences> take(const std::vector<Tokens>& prompts) {
    require_usable(*programs.device().device);
    const auto known = [&](const std::unique_ptr<Sequences>& sequences) {
      if (sequences->count() != std::ssize(prompts)) return std::int64_t{-1};
      std::int64_t sum = 0;
      for (std::int64_t i = 0; i < sequences->count(); ++i) sum += sequences->known(i, prompts[i]);
      return sum;
    };
    std::vector<std::unique_ptr<Sequences>> unfit;
    {
      const std::scoped_lock lock(mutex_);
      if (const auto best = std::ranges::max_element(idle_, {}, known);
          best != idle_.end() && known(*best) >= 0) {
        std::unique_ptr<Sequences> taken = std::move(*best);
        idle_.erase(best);
        return taken;
      }
      unfit.swap(idle_);
    }
    unfit.clear();  // Their memory goes before more is asked for.
    return std::make_unique<Sequences>(programs, std::ssize(prompts));
  }

  void give_back(std::unique_ptr<Sequences> sequences) {
    constexpr std::size_t kMostIdle = 8;
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(sequences));
    if (idle_.size() <= kMostIdle) return;
    sequences = std::move(idle_.front());  // It goes after the lock.
    idle_.erase(idle_.begin());
  }

  Programs programs;
  ModelInfo info;
  std::atomic<std::int64_t> prompt_tokens = 0;
  std::atomic<std::int64_t> reused_tokens = 0;

 private:
  Mutex mutex_;
  std::vector<std::unique_ptr<Sequences>> idle_;  ///< The latest is last.
};

namespace {

void check_tokens(std::span<const Token> tokens, const std::string& name, const ModelInfo& info) {
  if (tokens.empty()) fail(ErrorKind::argument, name, " is empty. It needs at least one token");
  if (std::ssize(tokens) > info.context) {
    fail(ErrorKind::argument, name, " has ", tokens.size(), " tokens, but the context holds ",
         info.context, ". Shorten it, or if the model allows, load it with a longer context");
  }
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < info.vocabulary) continue;
    fail(ErrorKind::argument, name, " has the token ", tokens[i], " at position ", i,
         ", but the ids of the vocabulary are from 0 to ", info.vocabulary - 1);
  }
}

/// The cache must then go: what is not finite in it would reach later sequences too.
[[noreturn]] void refuse_logits(const std::string& whose) {
  fail(ErrorKind::model, "the logits of ", whose, " are not finite. The weights are damaged, or ",
       "they overflow f16, and need the precision bf16 or f32");
}

void check_options(const GenerationOptions& options) {
  const auto require = [](bool holds, const char* rule, auto value) {
    if (!holds) fail(ErrorKind::argument, rule, ", not ", value);
  };
  const std::int64_t max_tokens = options.max_tokens.value_or(0);
  require(max_tokens >= 0, "max_tokens must be 0 or more", max_tokens);
  require(options.temperature >= 0 && std::isfinite(options.temperature),
          "the temperature must be finite, and 0 or more", options.temperature);
  require(options.top_k >= 0, "top_k must be 0 or more", options.top_k);
  require(options.top_p >= 0 && options.top_p <= 1, "top_p must be from 0 to 1", options.top_p);
}

}  // namespace

class Batch::State {
 public:
  State(std::shared_ptr<Engine> engine, std::vector<Tokens> prompts, GenerationOptions options)
      : engine_(std::move(engine)), prompts_(std::move(prompts)), options_(std::move(options)) {
    if (!options_.stop_tokens) options_.stop_tokens = engine_->info.stop_tokens;
    for (const Tokens& prompt : prompts_) {
      // The last token is never read, and so needs no place in the context.
      const std::int64_t room = engine_->info.context - std::ssize(prompt) + 1;
      left_.push_back(std::min(room, options_.max_tokens.value_or(room)));
    }
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { leave(); }

  std::vector<std::optional<Token>> next() {
    try {
      if (ready_.empty() && most_left() > 0) advance();
    } catch (const Error&) {
      sequences_.reset();  // Its cache may hold anything.
      throw;
    }
    if (ready_.empty() && overflows_) {
      fail(ErrorKind::argument, "the context of ", engine_->info.context,
           " tokens is full before max_tokens is reached. Ask for fewer tokens, or if the model "
           "allows, load it with a longer context");
    }
    if (ready_.empty()) return {};
    std::vector<std::optional<Token>> tokens = std::move(ready_.front());
    ready_.pop_front();
    return tokens;
  }

 private:
  std::int64_t most_left() const { return left_.empty() ? 0 : std::ranges::max(left_); }

  /// The last token of a prompt is a step, so that a chunk needs neither logits nor a sampler.
  void read_prompts() {
    sequences_ = engine_->take(prompts_);
    Tokens last;
    for (const std::span<const Token> prompt : prompts_) {
      engine_->reused_tokens += sequences_->read(std::ssize(last), prompt.first(prompt.size() - 1));
      engine_->prompt_tokens += std::ssize(prompt);
      last.push_back(prompt.back());
    }
    sequences_->start(last, options_);
  }

  /// A device with memory of its own works on the next tokens while the caller takes these.
  void advance() {
    const bool works_ahead = !engine_->programs.device().device->shares_memory();
    const bool is_first = sequences_ == nullptr;
    if (is_first) read_prompts();
    if (is_first || !works_ahead) sequences_->launch(1);
    for (const Tokens& chosen : sequences_->collect()) {
      if (most_left() > 0) accept(chosen);
    }
    if (most_left() == 0) return leave();
    if (works_ahead) sequences_->launch(std::min(kMostAhead, most_left()));
  }

  void accept(const Tokens& chosen) {
    ++steps_;
    auto& tokens = ready_.emplace_back(chosen.size());
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      if (left_[i] == 0) continue;
      if (chosen[i] == kNoToken) {
        refuse_logits(cat("new token ", steps_));
      }
      tokens[i] = chosen[i];
      const bool stops = std::ranges::count(options_.stop_tokens.value(), chosen[i]) > 0;
      left_[i] = stops ? 0 : left_[i] - 1;
      overflows_ = overflows_ || (!stops && left_[i] == 0 && steps_ < options_.max_tokens);
    }
  }

  void leave() {
    if (sequences_) engine_->give_back(std::move(sequences_));
  }

  std::shared_ptr<Engine> engine_;
  std::vector<Tokens> prompts_;
  GenerationOptions options_;
  std::unique_ptr<Sequences> sequences_;
  std::vector<std::int64_t> left_;  ///< By sequence, the most tokens that it may yet get.
  std::int64_t steps_ = 0;
  bool overflows_ = false;
  std::deque<std::vector<std::optional<Token>>> ready_;
};

Batch::Batch(std::unique_ptr<State> state) : state_(std::move(state)) {}
Batch::Batch(Batch&&) noexcept = default;
Batch& Batch::operator=(Batch&&) noexcept = default;
Batch::~Batch() = default;

std::vector<std::optional<Token>> Batch::next() {
  if (!state_) return {};
  std::unique_ptr<State> state = std::move(state_);  // It ends with any exception.
  std::vector<std::optional<Token>> tokens = state->next();
  state_ = std::move(state);
  return tokens;
}

Model::Model(const std::string& path, const ModelOptions& options)
    : engine_(std::make_shared<Engine>(path, options)) {
  engine_->programs.prepare(options.progress);
}

const ModelInfo& Model::info() const { return engine_->info; }

std::string Model::metadata() const { return engine_->programs.checkpoint().metadata(); }

Statistics Model::statistics() const {
  return {engine_->programs.compilations(), engine_->prompt_tokens, engine_->reused_tokens};
}

Batch Model::generate_batch(std::vector<Tokens> prompts, const GenerationOptions& options) const {
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    check_tokens(prompts[i], prompts.size() == 1 ? "the prompt" : cat("prompt ", i), info());
  }
  check_options(options);
  return Batch(std::make_unique<Batch::State>(engine_, std::move(prompts), options));
}

Tensor Model::logits(std::span<const Token> tokens, std::int64_t first) const {
  check_tokens(tokens, "the text", info());
  const std::int64_t length = std::ssize(tokens);
  if (first < -length || first >= length) {
    fail(ErrorKind::argument, "first must be from ", -length, " to ", length - 1, ", not ", first);
  }
  if (first < 0) first += length;
  Tensor logits(DType::f32, {length - first, info().vocabulary});
  std::unique_ptr<Sequences> sequences = engine_->take({{tokens.begin(), tokens.end()}});
  sequences->read(0, tokens.first(first));
  sequences->score(tokens.subspan(first), logits.values<float>());
  if (!std::ranges::all_of(logits.values<float>(), [](float x) { return std::isfinite(x); })) {
    refuse_logits("the text");
  }
  engine_->give_back(std::move(sequences));
  return logits;
}

Plan Model::profile(std::int64_t length, std::int64_t rows, int repeats) const {
  if (length < 0 || rows < 1 || rows > kChunkRows || length > info().context - rows ||
      repeats < 1) {
    fail(ErrorKind::argument, "a profile needs at least 1 run, and from 1 to ", kChunkRows,
         " rows that end within the context of ", info().context);
  }
  Plan plan = Sequences(engine_->programs, 1).profile(length, rows, repeats);
  plan.device = engine_->programs.device().name;
  return plan;
}

}  // namespace treadle::llm
