#include "api/programs.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "compiler/compile.h"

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

}  // namespace

bool Variant::serves(const Request& request) const {
  if (ranks != request.sizes.ranks || outputs != request.outputs ||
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
  if (auto found = find(request)) return found;
  const std::scoped_lock lock(compiling_);
  if (auto found = find(request)) return found;

  const bool has_varied = has_varied_ || (first_sizes_ && *first_sizes_ != request.sizes);
  auto variant = specialize(request, Domain::around(request.sizes.symbols, has_varied));
  if (variant->refusal) std::rethrow_exception(variant->refusal);
  if (!first_sizes_) first_sizes_ = request.sizes;
  has_varied_ = has_varied;
  add(variant, /*pinned=*/false);
  find(request);  // Notes it as the latest.
  return variant;
}

std::int64_t Programs::prepare(const Box& box, const std::vector<std::string>& outputs) {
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
    const Box part = std::move(parts.back());
    parts.pop_back();
    const Request request{setup_.signature.largest(part), outputs};
    const auto serves = [&](const auto& variant) { return variant->serves(request); };
    auto variant = std::ranges::find_if(used, serves);
    if (variant == used.end()) {
      Domain domain = Domain::around(request.sizes.symbols, /*symbolic=*/true);
      for (const auto& [symbol, range] : box) {
        if (range.min == range.max) domain.box[symbol] = range;
      }
      auto found = find(request);
      const bool suits = found && (!is_constant(found->domain) || is_constant(domain));
      variant = used.insert(used.end(), suits ? found : specialize(request, domain));
      if (used.front()->refusal) std::rethrow_exception(used.front()->refusal);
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
  for (const auto& variant : used) {
    if (variant->executable) add(variant, /*pinned=*/true);
  }
  prepared_.emplace_back(box, outputs);
  if (!first_sizes_) first_sizes_ = setup_.signature.largest(box);
  find({setup_.signature.largest(box), outputs});  // Notes it as the latest.
  return arena_bytes;
}

void Programs::follow(Programs& old) {
  const std::scoped_lock lock(old.compiling_);
  for (const auto& [box, outputs] : old.prepared_) prepare(box, outputs);
  const std::optional<Latest> latest = old.latest();
  if (!latest) return;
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
  entries_.push_back({std::move(variant), pinned, ++uses_});
}

std::shared_ptr<const Variant> Programs::specialize(const Request& request, const Domain& domain) {
  const SessionOptions& options = setup_.options;
  const auto report = [&](int done) {
    if (options.progress) options.progress("optimising the graph", done, 2);
  };
  Variant variant{request.sizes.ranks, request.outputs, domain};
  Program program;
  try {
    report(0);
    const Graph graph = import(request, variant);
    report(1);
    program = compile(graph, setup_.device.device->target(),
                      {.precision = options.precision, .libraries = options.libraries});
    report(2);
  } catch (const Error& error) {
    // What cannot be done for symbolic sizes can often be done for known ones.
    if (error.kind() == ErrorKind::unsupported && !is_constant(variant.domain)) {
      return specialize(request, Domain::around(request.sizes.symbols, /*symbolic=*/false));
    }
    if (error.kind() != ErrorKind::argument && error.kind() != ErrorKind::model) throw;
    variant.refusal = std::current_exception();
    return std::make_shared<const Variant>(std::move(variant));
  }
  const auto release = [&](const Literal& source) { model_.release(source); };
  variant.executable = load(setup_.device.device, std::move(program), {options.progress, release});
  ++setup_.compilations;
  return std::make_shared<const Variant>(std::move(variant));
}

/// Imports until the model has all the input values that it asks for.
Graph Programs::import(const Request& request, Variant& variant) const {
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
      return model_.import(types, request.outputs, variant.domain.guards, variant.values);
    } catch (const onnx::NeedsValue& need) {
      if (!request.read) throw;
      ensure(std::ranges::any_of(need.inputs, [&](int i) { return !variant.values[i]; }),
             "the importer asks for values that it has");
      for (const int input : need.inputs) {
        variant.values[input] = request.read(input);
        for (const Dim& size : types[input].shape) {
          const std::int64_t fixed = size.evaluate(request.sizes.symbols);
          if (!size.is_constant()) variant.domain.box[to_string(size)] = {fixed, fixed};
        }
      }
    }
  }
}

}  // namespace treadle
