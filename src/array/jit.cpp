#include "treadle/flat/jit.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "api/worker.h"
#include "array/compiled.h"
#include "array/functions.h"
#include "base/error.h"

namespace treadle::flat {

using namespace array;

namespace {

/// A function keeps this many programs for each list of element types and ranks, and remembers
/// which program served this many sets of sizes.
constexpr std::size_t kMostVariants = 64;
constexpr std::size_t kMostCalls = 1024;

/// The sizes of all the arguments' axes, one after the other.
using AllSizes = std::vector<std::int64_t>;

/// The function, compiled for the sizes that fit `shape` and satisfy the guards.
struct Variant {
  Shape shape;  ///< Numbers and single symbols.
  std::shared_ptr<Guards> guards;
  std::shared_ptr<Compiled> compiled;
  ArrayTypes results;
  std::shared_ptr<const void> structure;

  std::optional<Bindings> bind(const AllSizes& sizes) const {
    Bindings bindings;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const Range range = shape[i].range();
      if (sizes[i] < range.min || sizes[i] > range.max) return std::nullopt;
      if (shape[i].is_constant()) continue;
      if (bindings.emplace(to_string(shape[i]), sizes[i]).first->second != sizes[i]) {
        return std::nullopt;
      }
    }
    return guards->hold(bindings) ? std::optional(std::move(bindings)) : std::nullopt;
  }
};

/// All that a call needs once its arguments' types are known.
struct Call {
  std::shared_ptr<const Variant> variant;
  Bindings sizes;
  ArrayTypes results;
};

/// The variants for arguments that differ only in their sizes.
struct Family {
  /// The sizes that were traced first, with -1 for each that has been another since.
  AllSizes steady;
  std::vector<std::shared_ptr<const Variant>> variants;
};

template <class T>
void append_bytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// What decides which code runs, with the sizes last.
struct Key {
  Key(const Arrays& arguments, const Place& place) {
    bytes.reserve(16 + arguments.size() * 24);
    append_bytes(bytes, reinterpret_cast<std::uintptr_t>(&place));
    append_bytes(bytes, x64_enabled());
    append_bytes(bytes, static_cast<int>(arguments.size()));
    for (const Array& x : arguments) {
      const auto& [dtype, shape, weak] = x.type();
      append_bytes(bytes, std::array<char, 3>{static_cast<char>(dtype.real), dtype.complex, weak});
      append_bytes(bytes, static_cast<int>(shape.size()));
    }
    family_bytes = bytes.size();
    for (const Array& x : arguments) {
      for (const Size& size : x.shape()) append_bytes(bytes, size.example());
    }
  }

  std::string bytes;
  std::size_t family_bytes;
};

/// A symbol for each size that has varied. Equal sizes share one until they are seen to differ.
/// Empty and broadcast axes stay numbers, since code for them differs.
Shape generalize(const AllSizes& sizes, const AllSizes& steady, Bindings& example) {
  Shape shape;
  std::map<std::int64_t, std::string> names;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == steady[i] || sizes[i] < 2) {
      shape.emplace_back(sizes[i]);
    } else {
      const std::string& name = names.emplace(sizes[i], cat('s', names.size())).first->second;
      example[name] = sizes[i];
      shape.push_back(Dim::symbol(name, {2, std::int64_t{1} << 40}));
    }
  }
  return shape;
}

Call bound(std::shared_ptr<const Variant> variant, Bindings sizes) {
  ArrayTypes results = variant->results;
  for (ArrayType& type : results) {
    for (Size& size : type.shape) size = to_dim(size).evaluate(sizes);
  }
  return {std::move(variant), std::move(sizes), std::move(results)};
}

}  // namespace

class Jit::State {
 public:
  explicit State(JitOptions given)
      : options(std::move(given)),
        place_(options.device.empty() ? nullptr : &place_named(options.device)) {}

  Location location(const Arrays& arguments) const {
    return place_ != nullptr ? Location{place_, true} : locate(arguments);
  }

  std::shared_ptr<const Call> prepare(const Function& f, const Arrays& arguments,
                                      const Place& place) {
    const Key key(arguments, place);
    {
      const std::scoped_lock lock(mutex_);
      if (const auto known = calls_.find(key.bytes); known != calls_.end()) return known->second;
    }
    const auto call = std::make_shared<const Call>(resolve(f, arguments, place, key));
    // What is dropped goes after the lock, since it may hold objects of the user's.
    decltype(calls_) dropped;
    const std::scoped_lock lock(mutex_);
    if (calls_.size() == kMostCalls) dropped.swap(calls_);
    return calls_.emplace(key.bytes, call).first->second;
  }

  const JitOptions options;
  std::atomic<int> compilations = 0;

 private:
  /// No lock is held while tracing, which runs the user's code. Threads that race compile twice.
  Call resolve(const Function& f, const Arrays& arguments, const Place& place, const Key& key) {
    AllSizes sizes;
    for (const Array& x : arguments) {
      for (const Size& size : x.shape()) sizes.push_back(size.example());
    }
    std::shared_ptr<const Variant> dropped;
    std::unique_lock lock(mutex_);
    Family& family =
        families_.try_emplace(key.bytes.substr(0, key.family_bytes), sizes).first->second;
    for (const auto& variant : family.variants) {
      if (auto bindings = variant->bind(sizes)) return bound(variant, std::move(*bindings));
    }
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (family.steady[i] != sizes[i]) family.steady[i] = -1;
    }
    Bindings example;
    const Shape shape = generalize(sizes, options.symbolic ? family.steady : sizes, example);
    lock.unlock();

    std::shared_ptr<const Variant> variant;
    try {
      variant = specialize(f, arguments, place, shape, example);
    } catch (const std::exception&) {
      // What cannot be done with symbols can often be done with numbers. If not, it fails again.
      if (example.empty()) throw;
      example.clear();
      variant = specialize(f, arguments, place, {sizes.begin(), sizes.end()}, example);
    }
    lock.lock();
    if (family.variants.size() == kMostVariants) {
      dropped = std::move(family.variants.front());
      family.variants.erase(family.variants.begin());
    }
    family.variants.push_back(variant);
    return bound(variant, std::move(example));
  }

  std::shared_ptr<const Variant> specialize(const Function& f, const Arrays& arguments,
                                            const Place& place, const Shape& shape,
                                            const Bindings& example) {
    Variant variant{shape};
    const Traced traced = [&] {
      Trace trace("jit", Trace::Captures::constants, example);
      trace.place = &place;
      Arrays inputs;
      auto next = shape.begin();
      for (const Array& x : arguments) {
        ArrayType type = x.type();
        for (Size& size : type.shape) size = to_size(*next++);
        inputs.push_back(trace.argument(type));
      }
      Outcome outcome = f(inputs);
      variant.structure = std::move(outcome.structure);
      return trace.finish(outcome.arrays);
    }();
    variant.guards = traced.graph->shared_guards();
    variant.results = traced.results;
    variant.compiled = std::make_shared<Compiled>(
        *traced.graph, place,
        CompileOptions{.precision = options.precision, .donated = options.donate});
    ++compilations;
    return std::make_shared<const Variant>(std::move(variant));
  }

  const Place* place_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Call>> calls_;
  std::unordered_map<std::string, Family> families_;
};

Jit::Jit(JitOptions options) : state_(std::make_unique<State>(std::move(options))) {
  parse_precision(to_string(state_->options.precision));
}

Jit::~Jit() = default;

Jit::Outcome Jit::call(const Function& f, const Arrays& arguments) {
  const std::optional<Arrays> widened = widen_numbers(arguments);
  const Arrays& inputs = widened ? *widened : arguments;
  if (Trace::current() != nullptr) return f(inputs);
  for (const int position : state_->options.donate) {
    if (position < 0 || position >= std::ssize(inputs)) {
      fail(ErrorKind::argument, "jit cannot donate argument ", position, " of ", inputs.size());
    }
  }
  const Location location = state_->location(inputs);
  const std::shared_ptr<const Call> call = state_->prepare(f, inputs, *location.place);
  return {call->variant->compiled->run(inputs, call->results, location.committed, call->sizes),
          call->variant->structure};
}

Plan Jit::plan(const Function& f, const Arrays& arguments) {
  const Untraced untraced;
  const Arrays inputs = as_arguments(arguments);
  const auto call = state_->prepare(f, inputs, *state_->location(inputs).place);
  return describe(*call->variant->compiled->executable(), call->sizes);
}

int Jit::compilations() const { return state_->compilations; }

}  // namespace treadle::flat
