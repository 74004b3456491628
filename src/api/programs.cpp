#include "api/programs.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "api/build_id.h"
#include "api/stages.h"
#include "api/stored_program.h"
#include "api/worker.h"
#include "base/error.h"
#include "compiler/compile.h"
#include "compiler/without_winograd.h"
#include "onnx/document.h"
#include "runtime/haste.h"
#include "treadle/interruption.h"

namespace treadle {
namespace {

/// Besides those that `prepare` made, a session keeps this many programs.
constexpr int kMostPrograms = 64;
/// `prepare` gives up on a model whose code changes with nearly every size.
constexpr std::size_t kMostPrepared = 256;
constexpr int kMostParts = 1 << 18;

bool is_constant(const Domain& domain) {
  return std::ranges::all_of(domain.box | std::views::values,
                             [](const Range& range) { return range.min == range.max; });
}

void report(const SessionOptions& options, int done) {
  if (options.progress) options.progress("optimising the graph", done, 2);
}

CompileOptions compile_options(const SessionOptions& options) {
  return {.precision = options.precision, .libraries = options.libraries};
}

Tuning tuning_for(const Setup& setup, const Graph& graph, bool as_shipped) {
  if (as_shipped) return setup.shipped->tuning_of(graph);
  const SessionOptions& options = setup.options;
  if (!options.tune) return {};
  const std::shared_ptr<Device>& device = setup.device.device;
  return tune({graph, device->target(), compile_options(options), device, options.progress,
               options.memory_limit});
}

/// The place of a program in the compiled file, or else in the disk cache. That holds only a CPU's,
/// and none for weights that are being replaced, which seldom come again.
std::optional<StoredProgram> place_of(const Setup& setup, const onnx::Model& model,
                                      const Graph& graph, const Tuning& tuning, bool as_shipped) {
  const Device& device = *setup.device.device;
  const DType precision = setup.options.precision;
  if (as_shipped) return StoredProgram(model, graph, setup.shipped->kernels.target, precision);
  if (device.target().is_gpu() || model.has_replaced_weights() || build_id().empty()) return {};
  return StoredProgram(model, graph, device, cat(precision, setup.options.tune, to_text(tuning)));
}

ListedProgram find_or_compile(const Setup& setup, const onnx::Model& model, const Graph& graph,
                              const Tuning& tuning, bool as_shipped) {
  const std::optional<StoredProgram> place = place_of(setup, model, graph, tuning, as_shipped);
  const auto& archive = model.document().archive;
  std::optional<ListedProgram> found;
  if (place && !as_shipped) found = place->load_from_cache();
  if (place && as_shipped && archive) found = place->load(*archive);
  if (found) return std::move(*found);

  const Target& target = as_shipped ? setup.shipped->kernels.target : setup.device.device->target();
  ListedProgram listed{compile(graph, target, compile_options(setup.options), tuning)};
  listed.listing = as_shipped || target.is_gpu()
                       ? print_kernels(listed.program, target)
                       : print_in_haste(listed.program, target, setup.options.tune);
  if (place && !as_shipped) place->save_in_cache(listed);
  return listed;
}

}  // namespace

std::vector<int> Setup::shipped_places(std::span<const std::string> names) const {
  std::vector<int> places;
  if (!shipped) return places;
  for (const std::string& name : names) {
    const auto place = std::ranges::find(outputs, name, &Port::name) - outputs.begin();
    if (place == std::ssize(outputs) || std::ranges::count(places, place) > 0) return {};
    places.push_back(static_cast<int>(place));
  }
  return places;
}

Literal literal_of(const TensorView& view) {
  const Tensor copy = Tensor::copy(view);
  return {copy.dtype(), copy.shape(), std::static_pointer_cast<const std::byte>(copy.memory())};
}

std::shared_ptr<const Executable> build(const Setup& setup, const onnx::Model& model,
                                        const Graph& graph, bool as_shipped) {
  const SessionOptions& options = setup.options;
  const Target& own = setup.device.device->target();
  const ReadyKernels* ready = as_shipped ? &setup.shipped->kernels : nullptr;
  if (setup.collect) setup.collect(graph, std::nullopt);
  report(options, 1);
  const Tuning tuning = tuning_for(setup, graph, as_shipped);
  auto [program, listing] = find_or_compile(setup, model, graph, tuning, as_shipped);
  if (as_shipped && !setup.shipped->fits(program, own)) return build(setup, model, graph, false);
  report(options, 2);
  const auto release = [&](const Literal& source) { model.release(source); };
  auto executable = load(setup.device.device, std::move(program),
                         {options.progress, release, ready, tuning, std::move(listing)});
  ++setup.compilations;
  return executable;
}

bool Variant::serves(const Request& request) const {
  if (ranks != request.sizes.ranks || outputs != request.outputs || direct != request.direct ||
      !domain.contains(request.sizes.symbols)) {
    return false;
  }
  for (int input = 0; input < std::ssize(values); ++input) {
    if (!values[input]) continue;
    if (!request.read) return false;
    const Literal given = request.read(input);
    if (!std::ranges::equal(given.bytes(), values[input]->bytes())) return false;
  }
  return true;
}

std::vector<std::string> Programs::outputs(std::span<const std::string> names) const {
  std::vector<std::string> declared;
  for (const Port& port : model_.outputs()) declared.push_back(port.name);
  for (const std::string& name : names) {
    if (!model_.has_value(name)) {
      fail(ErrorKind::argument, "unknown output \"", name, "\": the model has no value of that",
           " name. Its outputs are ", quote_all(declared));
    }
  }
  return names.empty() ? declared : std::vector(names.begin(), names.end());
}

std::shared_ptr<const Variant> Programs::get(const Request& request) {
  // A program for just these sizes is faster than one for many, and worth loading beside it.
  const bool is_listed = setup_.shipped && setup_.shipped->lists(request.sizes.symbols);
  if (auto found = find(request);
      found && (!is_listed || found->origin == nullptr || is_constant(found->domain)))
    return found;
  const std::scoped_lock lock(compiling_);
  if (auto found = find_shipped(request)) return found;

  const bool has_varied = has_varied_ || (first_sizes_ && *first_sizes_ != request.sizes);
  auto variant = specialize(request, Domain::around(request.sizes.symbols, has_varied));
  if (variant->refusal) std::rethrow_exception(variant->refusal);
  const NoFork no_fork;
  if (!first_sizes_) first_sizes_ = request.sizes;
  has_varied_ = has_varied;
  add(variant, /*pinned=*/false);
  find(request);  // Notes it as the latest.
  return variant;
}

std::int64_t Programs::prepare(const Box& box, const std::vector<std::string>& outputs,
                               const Request* example) {
  const auto largest = [&](const Box& part) {
    Request request =
        example != nullptr ? *example : Request{setup_.signature.largest(part), outputs};
    for (const auto& [symbol, range] : part) request.sizes.symbols[symbol] = range.max;
    return request;
  };
  const std::scoped_lock lock(compiling_);
  std::vector<std::shared_ptr<const Variant>> used;
  std::int64_t arena_bytes = 0;
  // The upper half of a part is always taken first: large examples choose better tiles.
  std::vector<Box> parts{box};
  for (int visited = 0; !parts.empty(); ++visited) {
    if (visited == kMostParts || used.size() == kMostPrepared) {
      fail(ErrorKind::unsupported, "the model's code changes with too many of these sizes to ",
           "compile for all of them ahead. Narrow the ranges");
    }
    Interruption::check();
    const Box part = std::move(parts.back());
    parts.pop_back();
    const Request request = largest(part);
    const auto serves = [&](const auto& variant) { return variant->serves(request); };
    auto variant = std::ranges::find_if(used, serves);
    if (variant == used.end()) {
      Domain domain = Domain::around(request.sizes.symbols, /*symbolic=*/true);
      for (const auto& [symbol, range] : box) {
        if (range.min == range.max) domain.box[symbol] = range;
      }
      auto found = find_shipped(request, /*symbolic=*/!is_constant(domain));
      const bool suits = found && (!is_constant(found->domain) || is_constant(domain));
      variant = used.insert(used.end(), suits ? found : specialize(request, domain));
      if (used.front()->refusal) std::rethrow_exception(used.front()->refusal);
      if ((*variant)->stages && !setup_.collect) prepare_stages(**variant, request.sizes, box);
      if (const auto& executable = (*variant)->executable) {
        arena_bytes = std::max(arena_bytes, executable->plan(request.sizes.symbols).bytes);
      }
    }
    if (const std::optional<std::string> symbol = (*variant)->domain.doubt(part)) {
      const auto [min, max] = part.at(*symbol);
      parts.insert(parts.end(), 2, part);
      parts.end()[-2][*symbol].max = min + (max - min) / 2;
      parts.end()[-1][*symbol].min = min + (max - min) / 2 + 1;
    }
  }
  const NoFork no_fork;
  for (const auto& variant : used) {
    if (!variant->refusal) add(variant, /*pinned=*/true);
  }
  prepared_.emplace_back(box, outputs);
  if (!first_sizes_) first_sizes_ = largest(box).sizes;
  find(largest(box));  // Notes it as the latest.
  return arena_bytes;
}

void Programs::follow(Programs& old) {
  const std::scoped_lock lock(old.compiling_);
  for (const auto& [box, outputs] : old.prepared_) prepare(box, outputs);
  const std::optional<Latest> latest = old.latest();
  if (!latest) return;
  if (latest->variant->stages) {
    return add(in_stages({latest->sizes, latest->variant->outputs}), /*pinned=*/false);
  }
  const auto read = [&](int input) {
    if (latest->variant->values[input]) return *latest->variant->values[input];
    fail(ErrorKind::unsupported, "with these weights the value of input \"",
         model_.inputs()[input].name, "\" decides a shape. Load the model anew");
  };
  has_varied_ = !is_constant(latest->variant->domain);
  get({latest->sizes, latest->variant->outputs, read});
}

std::optional<Programs::Latest> Programs::latest() {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

std::shared_ptr<const Variant> Programs::find(const Request& request) {
  const std::scoped_lock lock(mutex_);
  const auto serves = [&](const Entry& entry) { return entry.variant->serves(request); };
  const auto found = std::ranges::find_if(entries_, serves);
  if (found == entries_.end()) return nullptr;
  found->last_use = ++uses_;
  latest_ = {found->variant, request.sizes};
  return found->variant;
}

void Programs::add(std::shared_ptr<const Variant> variant, bool pinned) {
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find(entries_, variant, &Entry::variant);
  if (known != entries_.end()) {
    known->pinned = known->pinned || pinned;
    return;
  }
  if (std::ranges::count(entries_, false, &Entry::pinned) == kMostPrograms) {
    const auto worth = [](const Entry& entry) { return std::pair(entry.pinned, entry.last_use); };
    entries_.erase(std::ranges::min_element(entries_, {}, worth));
  }
  const bool goes_first = variant->origin != nullptr && is_constant(variant->domain);
  entries_.insert(goes_first ? entries_.begin() : entries_.end(),
                  {std::move(variant), pinned, ++uses_});
}

std::shared_ptr<const Variant> Programs::find_shipped(const Request& request, bool symbolic) {
  if (!setup_.shipped) return find(request);
  for (const Shipped::Example* example : setup_.shipped->candidates(request.sizes.symbols)) {
    if (symbolic && example->varying.empty()) continue;
    Request planned = request;
    planned.sizes.symbols = example->sizes;
    std::shared_ptr<const Variant> variant;
    for (const std::scoped_lock lock(mutex_); const Entry& entry : entries_) {
      if (entry.variant->origin == example && entry.variant->serves(planned))
        variant = entry.variant;
    }
    if (!variant) variant = specialize(planned, domain_of(*example), example);
    if (variant->refusal) continue;
    add(variant, /*pinned=*/false);
    if (!variant->serves(request)) continue;
    find(request);  // Notes it as the latest.
    return variant;
  }
  return find(request);
}

std::shared_ptr<const Variant> Programs::specialize(const Request& request, const Domain& domain,
                                                    const Shipped::Example* origin) {
  if (!setup_.has_only_tensors) return in_stages(request);
  Variant variant{request.sizes.ranks, request.outputs, domain, request.direct};
  variant.origin = origin;
  try {
    report(setup_.options, 0);
    const Graph graph = import(request, variant);
    if (setup_.device.device) {
      variant.executable = build(setup_, model_, request.direct ? without_winograd(graph) : graph,
                                 origin != nullptr);
    } else {
      setup_.collect(graph, example_of(variant.domain, request.sizes.symbols));
    }
  } catch (const onnx::NeedsData&) {
    return in_stages(request);
  } catch (const Error& error) {
    // What cannot be done for symbolic sizes can often be done for known ones.
    if (error.kind() == ErrorKind::unsupported && !is_constant(variant.domain)) {
      return specialize(request, Domain::around(request.sizes.symbols, /*symbolic=*/false));
    }
    if (error.kind() != ErrorKind::argument && error.kind() != ErrorKind::model) throw;
    variant.refusal = std::current_exception();
  }
  return std::make_shared<const Variant>(std::move(variant));
}

/// Stages see to sizes and values themselves, so this variant serves all.
std::shared_ptr<const Variant> Programs::in_stages(const Request& request) const {
  Variant variant{request.sizes.ranks, request.outputs, Domain::around(request.sizes.symbols, true),
                  request.direct};
  for (Range& range : variant.domain.box | std::views::values) {
    range = {0, std::numeric_limits<std::int64_t>::max()};
  }
  variant.values.resize(request.sizes.ranks.size());
  variant.stages =
      std::make_shared<Stages>(StageBuilder{&setup_, &model_, request.direct}, request.outputs);
  // Few sessions ever need the direct stages, so they are not rehearsed as the file is loaded.
  if (request.direct && setup_.ships_stages()) Worker(setup_, nullptr).rehearse(*variant.stages);
  return std::make_shared<const Variant>(std::move(variant));
}

void Programs::prepare_stages(const Variant& variant, const InputSizes& sizes,
                              const Box& box) const {
  std::vector<Held> inputs;
  for (int i = 0; i < std::ssize(sizes.ranks); ++i) {
    const Shape shape = setup_.signature.shape(i, sizes.ranks[i]);
    Held& input = inputs.emplace_back(
        Held{setup_.signature.inputs()[i].dtype, evaluate(shape, sizes.symbols)});
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto range = box.find(to_string(shape[axis]));
      if (range != box.end() && range->second.min < range->second.max) {
        input.varying_axes |= std::uint64_t{1} << (axis % 64);
      }
    }
  }
  variant.stages->prepare(std::move(inputs));
}

Plan Programs::plan_stages(const Variant& variant, const InputSizes& sizes) const {
  prepare_stages(variant, sizes, {});
  return variant.stages->describe();
}

bool Programs::has_other_value(int input, const Literal& value) {
  const std::scoped_lock lock(mutex_);
  return value.dtype() != DType::boolean && std::ranges::any_of(entries_, [&](const Entry& entry) {
           const std::optional<Literal>& other = entry.variant->values[input];
           return other && !std::ranges::equal(other->bytes(), value.bytes());
         });
}

/// Imports until the model has all the input values that it asks for.
Graph Programs::import(const Request& request, Variant& variant) {
  const Signature& signature = setup_.signature;
  variant.values.resize(signature.inputs().size());
  while (true) {
    std::vector<TensorType> types;
    for (int i = 0; i < std::ssize(signature.inputs()); ++i) {
      const Shape shape = signature.shape(i, request.sizes.ranks[i]);
      types.push_back({signature.inputs()[i].dtype, variant.domain.narrow(shape)});
    }
    variant.domain.guards = std::make_shared<Guards>(request.sizes.symbols);
    try {
      return model_.import(types, request.outputs, variant.domain.guards, variant.values, {},
                           /*has_stages=*/true);
    } catch (const onnx::NeedsValue& need) {
      if (!request.read) throw;
      ensure(std::ranges::any_of(need.inputs, [&](int i) { return !variant.values[i]; }),
             "the importer asks for values that it has");
      for (const int input : need.inputs) {
        const Literal& value = variant.values[input].emplace(request.read(input));
        if (has_other_value(input, value)) throw onnx::NeedsData(need.what());
        for (const Dim& size : types[input].shape) {
          const std::int64_t fixed = size.evaluate(request.sizes.symbols);
          if (!size.is_constant()) variant.domain.box[to_string(size)] = {fixed, fixed};
        }
      }
    }
  }
}

}  // namespace treadle
