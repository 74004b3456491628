#include "llm/programs.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "compiler/compile.h"
#include "ops/ops.h"
#include "ops/random.h"
#include "treadle/session.h"

namespace treadle::llm {
namespace {

constexpr std::size_t kMostPrograms = 32;
/// Positions are exact as f32 up to here.
constexpr std::int64_t kMostExactPositions = 1 << 24;
/// One program serves all lengths, and is tuned for these.
constexpr std::int64_t kUsualSpan = 1024;
constexpr std::int64_t kUsualRows = 256;

constexpr const char* kSpanSymbol = "span";
constexpr const char* kRowsSymbol = "rows";

DType cache_type_of(const ModelOptions& options) {
  return parse_precision(to_string(options.cache_type.value_or(options.precision)));
}

std::int64_t choose_context(const Config& config, const ModelOptions& options, Device& device) {
  const std::int64_t longest = std::min(config.context, kMostExactPositions);
  if (options.context) {
    if (*options.context >= 1 && *options.context <= longest) return *options.context;
    fail(ErrorKind::argument, "the context must be from 1 to the model's ", longest, ", not ",
         *options.context);
  }
  if (device.reserve(1)) return longest;
  constexpr std::int64_t kBudget = std::int64_t{512} << 20;
  const TensorType position =
      CacheLayout{cache_type_of(options), 1}.type(config, 2 * config.layers);
  const std::int64_t bytes = product(position.shape).value() * byte_width(position.dtype);
  return std::min(longest, round_up(kBudget / bytes, kSpanUnit).value());
}

}  // namespace

Programs::Programs(const std::string& path, const ModelOptions& options)
    : device_(open_device(options.device)),
      checkpoint_(path, {options.quantize, options.round_activations}),
      precision_(parse_precision(to_string(options.precision))),
      context_(choose_context(checkpoint_.config(), options, *device_.device)),
      // Past the context lies room for the padding of a chunk, and for sequences that have ended. A
      // CPU streams each head. A GPU commits memory in pages too large for each head to have one.
      layout_{.dtype = cache_type_of(options),
              .capacity = round_up(context_ + row_unit(), kSpanUnit).value(),
              .by_head = !device_.device->target().is_gpu()} {}

std::vector<int> Programs::trace_decoder(Graph& graph, const Shape& tokens, bool logits) const {
  const Config& config = checkpoint_.config();
  const ops::Array ids = ops::input(graph, {DType::i32, tokens});
  const ops::Array starts = ops::input(graph, {DType::i32, {tokens[0]}});
  Past past{layout_, {}, Dim::symbol(kSpanSymbol, {1, layout_.capacity / kSpanUnit}) * kSpanUnit};
  while (std::ssize(past.caches) < 2 * config.layers) {
    past.caches.push_back(ops::input(graph, layout_.type(config, tokens[0].value())));
  }
  const ops::Array result = decode(checkpoint_, ids, starts, past);
  if (logits) graph.add_output(result.id());
  for (const ops::Array& cache : past.caches) graph.add_output(cache.id());
  return axis_range(2, static_cast<int>(graph.inputs().size()));
}

std::vector<int> Programs::trace(Graph& graph, const Step& step) const {
  return trace_decoder(graph, {step.sequences, 1}, /*logits=*/true);
}

std::vector<int> Programs::trace(Graph& graph, const Chunk& chunk) const {
  const Dim rows = Dim::symbol(kRowsSymbol, {1, kChunkRows / row_unit()}) * row_unit();
  return trace_decoder(graph, {1, rows}, chunk.logits);
}

std::vector<int> Programs::trace(Graph& graph, const Choice& choice) const {
  const Dim count = choice.sequences;
  const auto logits = ops::input(graph, {DType::f32, {count, checkpoint_.config().vocabulary}});
  const auto settings = ops::input(graph, {DType::f32, {3}});
  const auto key = ops::input(graph, {DType::u32, {2}});
  const auto log = ops::input(graph, {DType::i32, {count, kMostAhead}});
  const auto positions = ops::input(graph, {DType::i32, {count}});

  // A draw depends on the seed, the sequence's number and the position alone.
  const auto keys = ops::random::fold_in(ops::random::split(key, {count}), positions);
  const auto tokens = sample(logits, keys, choice.sampler,
                             {pick(settings, 0, 0), pick(settings, 0, 1), pick(settings, 0, 2)},
                             device_.device->target());
  const auto places = expand_dims(positions % kMostAhead, {1});
  graph.add_output(tokens.id());
  graph.add_output(put_along_axis(log, places, expand_dims(tokens, {1}), 1).id());
  graph.add_output(minimum(positions + 1, context_).id());
  return {3, 4};
}

Bindings Programs::sizes(const Request& request) const {
  return {{kSpanSymbol, request.span / kSpanUnit}, {kRowsSymbol, request.rows / row_unit()}};
}

Request Programs::usual(const Request& request) const {
  // A GPU reads a short prompt quickly with any plan.
  const std::int64_t rows = device_.device->target().is_gpu() ? kChunkRows : kUsualRows;
  return {request.kind, std::min(kUsualSpan, layout_.capacity), rows};
}

Program Programs::compile_for(const Request& request, Compiled& compiled) const {
  compiled = {request.kind, std::make_shared<Guards>(sizes(request))};
  Graph graph(compiled.guards);
  const std::vector<int> updated =
      std::visit([&](const auto& kind) { return trace(graph, kind); }, request.kind);
  Program program =
      compile(graph, device_.device->target(), {.precision = precision_, .donated = updated});
  // The last outputs are the updates, in the order of their inputs.
  const auto others = static_cast<int>(graph.outputs().size() - updated.size());
  for (const Program::Buffer& buffer : program.buffers) {
    if (buffer.pool != Program::Pool::output) continue;
    ensure(buffer.donor == (buffer.number < others ? -1 : updated[buffer.number - others]),
           "a model's state is not updated in place");
  }
  return program;
}

void Programs::add(Compiled compiled, Program program, const Progress& progress) {
  if (!std::holds_alternative<Choice>(compiled.kind)) checkpoint_.check_unchanged();
  const LoadOptions options{progress, std::bind_front(&Checkpoint::release, checkpoint_)};
  compiled.executable = load(device_.device, std::move(program), options);
  ++compilations_;
  const std::scoped_lock lock(mutex_);
  if (compiled_.size() == kMostPrograms) compiled_.erase(compiled_.begin());
  compiled_.push_back(std::move(compiled));
}

void Programs::prepare(const Progress& progress) {
  const std::array requests{usual({Choice{}}), usual({Step{}}), usual({Chunk{}})};
  std::array<Compiled, requests.size()> compiled;
  std::array<Program, requests.size()> programs;
  in_parallel(requests.size(),
              [&](std::size_t i) { programs.at(i) = compile_for(requests.at(i), compiled.at(i)); });
  for (std::size_t i = 0; i < requests.size(); ++i)
    add(compiled.at(i), std::move(programs.at(i)), progress);
}

std::shared_ptr<const Executable> Programs::find(const Request& request) {
  const Bindings bindings = sizes(request);
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(compiled_, [&](const Compiled& known) {
    return known.kind == request.kind && known.guards->hold(bindings);
  });
  if (found == compiled_.end()) return nullptr;
  std::rotate(found, found + 1, compiled_.end());
  return compiled_.back().executable;
}

std::shared_ptr<const Executable> Programs::get(const Request& request) {
  if (auto known = find(request)) return known;
  const std::scoped_lock turn(compiling_);
  // The first program of a kind is for the usual sizes, though its guards may exclude these.
  for (const Request& example : {usual(request), request}) {
    if (find(request) || find(example)) continue;
    Compiled compiled;
    Program program = compile_for(example, compiled);
    add(std::move(compiled), std::move(program));
  }
  return find(request);
}

}  // namespace treadle::llm
