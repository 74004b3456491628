#include "treadle/flat/jit.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_map>

#include "api/plans.h"
#include "array/compiled.h"
#include "array/functions.h"
#include "base/error.h"
#include "base/fork.h"
#include "treadle/interruption.h"
#include "treadle/session.h"

namespace treadle::flat {

using namespace array;

namespace {

/// A function keeps this many programs for each list of element types and ranks, and remembers
/// which program served this many sets of sizes.
constexpr std::size_t kMostVariants = 64;
constexpr std::size_t kMostCalls = 1024;

/// The sizes of all the arguments' axes, one after the other.
using AllSizes = std::vector<std::int64_t>;

/// What has become of the size of an axis so far.
enum class History : std::uint8_t {
  steady,
  varied,
  pinned,  ///< It has varied, but the function needs its value.
};
using Histories = std::vector<History>;

/// The function, compiled for the sizes that fit `shape` and satisfy the guards.
struct Variant {
  /// Equal sizes share a symbol until they are seen to differ. Empty and broadcast axes stay
  /// numbers, since code for them differs.
  Variant(const AllSizes& sizes, const Histories& axes) : shape(sizes.begin(), sizes.end()) {
    std::map<std::int64_t, std::string> names;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (axes[i] != History::varied || sizes[i] < 2) continue;
      const std::string& name = names.emplace(sizes[i], cat('s', names.size())).first->second;
      example[name] = sizes[i];
      shape[i] = Dim::symbol(name, {2, std::int64_t{1} << 40});
    }
  }

  Subgraph trace(const Jit::Function& f, const Arrays& arguments, const Place& place) {
    Trace trace("jit", Trace::Captures::constants, example);
    trace.place = &place;
    Arrays inputs;
    auto next = shape.begin();
    for (const Array& x : arguments) {
      ArrayType type = x.type();
      for (Size& size : type.shape) size = to_size(*next++);
      inputs.push_back(trace.argument(type));
    }
    Jit::Outcome outcome = f(inputs);
    Traced traced = trace.finish(outcome.arrays);
    structure = std::move(outcome.structure);
    guards = traced.graph->shared_guards();
    results = std::move(traced.results);
    needs_wide_numbers = traced.captures_f64 && widen_numbers_anyway(arguments);
    return traced.graph;
  }

  /// Marks the axes whose symbols the guards hold to one value, and says whether there are any.
  bool find_pinned(Histories& axes) const {
    bool found = false;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (shape[i].is_constant()) continue;
      const Guards::Condition pin{shape[i] - guards->example(shape[i]),
                                  Guards::Condition::Relation::zero};
      if (std::ranges::count(guards->conditions(), pin) == 0) continue;
      axes[i] = History::pinned;
      found = true;
    }
    return found;
  }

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

  Shape shape;  ///< Numbers and single symbols.
  Bindings example;
  std::shared_ptr<Guards> guards;
  /// The function closes over a 64-bit array. Another variant serves, so this one has no code.
  bool needs_wide_numbers = false;
  std::shared_ptr<Compiled> compiled;
  ArrayTypes results;
  std::shared_ptr<const void> structure;
};

/// The function's graph, for use inside other traces.
struct Inner {
  Traced traced;
  std::shared_ptr<const void> structure;
};

/// All that a call needs once its arguments' types are known.
struct Call {
  std::shared_ptr<const Variant> variant;
  Bindings sizes;
  ArrayTypes results;
};

/// The variants for arguments that differ only in their sizes.
struct Family {
  explicit Family(const AllSizes& sizes) : first(sizes), axes(sizes.size()) {}

  void note(const AllSizes& sizes) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (axes[i] == History::steady && sizes[i] != first[i]) axes[i] = History::varied;
    }
  }

  AllSizes first;
  Histories axes;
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
      append_bytes(bytes, std::array{dtype.complex, weak, weak && x.number()});
      append_bytes(bytes, dtype.real);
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

Call bound(std::shared_ptr<const Variant> variant, Bindings sizes) {
  ArrayTypes results = variant->results;
  for (ArrayType& type : results) {
    for (Size& size : type.shape) {
      if (size.symbolic()) size = size.symbolic()->dim.evaluate(sizes);
    }
  }
  return {std::move(variant), std::move(sizes), std::move(results)};
}

constexpr int kFewestProfiled = 3;

/// A quick function is timed often, for steady medians. One that calls the host is not: the calls
/// may have effects, and ranks must agree on the number.
int runs_worth_timing(const Plan& profile) {
  constexpr double kSeconds = 0.05;
  constexpr double kMostRuns = 100;
  double seconds = kSeconds / kMostRuns;
  for (const Plan::Step& step : profile.steps) {
    if (step.kind == Plan::Step::Kind::host) return 0;
    seconds += step.seconds;
  }
  return static_cast<int>(kSeconds / seconds);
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
    if (auto known = find(calls_, key)) return known;
    return remember(calls_, key, resolve(f, arguments, place, key));
  }

  Plan plan(const Function& f, const Arrays& arguments, bool timed) {
    const Untraced untraced;
    const Arrays inputs = as_arguments(arguments);
    const Place& place = *location(inputs).place;
    const auto call = prepare(f, inputs, place);
    if (call->variant->needs_wide_numbers)
      return plan(f, widen_numbers_anyway(inputs).value_or(inputs), timed);
    Compiled& compiled = *call->variant->compiled;
    Plan found = describe(*compiled.executable(), call->sizes);
    found.device = place.name;
    if (!timed) return found;
    const auto measure = [&] {
      StepTimes times;
      compiled.run(inputs, call->results, false, call->sizes, &times);
      return times;
    };
    set_medians(found, kFewestProfiled, measure);
    if (const int runs = runs_worth_timing(found); runs > found.runs)
      set_medians(found, runs, measure);
    return found;
  }

  /// Adds the function to the current trace.
  Outcome inline_call(const Function& f, const Arrays& arguments) {
    const Trace& outer = *Trace::current();
    // A graph with symbols belongs to the guards of one trace.
    if (outer.has_symbols()) return f(arguments);
    const Key key(arguments, outer.place != nullptr ? *outer.place : default_place());
    std::shared_ptr<const Inner> inner = find(inner_, key);
    if (!inner) {
      Inner made;
      const auto arrays_of_f = [&](const Arrays& inputs) {
        Outcome outcome = f(inputs);
        made.structure = std::move(outcome.structure);
        return outcome.arrays;
      };
      made.traced = trace_types("jit", arrays_of_f, argument_types(arguments));
      inner = std::ranges::any_of(made.traced.captured, &Array::is_traced)
                  ? std::make_shared<const Inner>(std::move(made))
                  : remember(inner_, key, std::move(made));
    }
    if (const auto widened =
            inner->traced.captures_f64 ? widen_numbers_anyway(arguments) : std::nullopt) {
      return inline_call(f, *widened);
    }
    return {call_traced("jit", inner->traced, arguments), inner->structure};
  }

  const JitOptions options;
  std::atomic<int> compilations = 0;

 private:
  template <class T>
  using Table = std::unordered_map<std::string, std::shared_ptr<const T>>;

  template <class T>
  std::shared_ptr<const T> find(const Table<T>& table, const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto known = table.find(key.bytes);
    return known != table.end() ? known->second : nullptr;
  }

  template <class T>
  std::shared_ptr<const T> remember(Table<T>& table, const Key& key, T value) {
    // What is dropped goes after the lock, since it may hold objects of the user's.
    Table<T> dropped;
    auto kept = std::make_shared<const T>(std::move(value));
    const std::scoped_lock lock(mutex_);
    if (table.size() == kMostCalls) dropped.swap(table);
    table.emplace(key.bytes, kept);
    return kept;
  }

  /// No lock is held while tracing, which runs the user's code. Threads that race compile twice.
  Call resolve(const Function& f, const Arrays& arguments, const Place& place, const Key& key) {
    AllSizes sizes;
    for (const Array& x : arguments) {
      for (const Size& size : x.shape()) sizes.push_back(size.example());
    }
    std::shared_ptr<const Variant> dropped;
    std::unordered_map<std::string, Family> forgotten;
    std::unique_lock lock(mutex_);
    if (families_.size() > kMostCalls) forgotten.swap(families_);
    const std::string name = key.bytes.substr(0, key.family_bytes);
    Family& known = families_.try_emplace(name, sizes).first->second;
    for (const auto& variant : known.variants) {
      if (auto bindings = variant->bind(sizes)) return bound(variant, std::move(*bindings));
    }
    if (options.symbolic) known.note(sizes);
    Histories axes = known.axes;
    lock.unlock();

    const std::shared_ptr<const Variant> variant = generalize(f, arguments, place, sizes, axes);
    lock.lock();
    Family& family = families_.try_emplace(name, sizes).first->second;
    family.axes = axes;
    if (family.variants.size() == kMostVariants) {
      dropped = std::move(family.variants.front());
      family.variants.erase(family.variants.begin());
    }
    family.variants.push_back(variant);
    return bound(variant, variant->example);
  }

  /// Compiles with symbols for the sizes that vary, as far as that is of any use.
  std::shared_ptr<const Variant> generalize(const Function& f, const Arrays& arguments,
                                            const Place& place, const AllSizes& sizes,
                                            Histories& axes) {
    for (bool symbolic = true;;) {
      Variant variant(sizes, symbolic ? axes : Histories(axes.size()));
      try {
        const Subgraph graph = variant.trace(f, arguments, place);
        if (variant.needs_wide_numbers) return std::make_shared<const Variant>(std::move(variant));
        if (variant.find_pinned(axes)) continue;  // Code for a number is faster.
        variant.compiled = std::make_shared<Compiled>(
            *graph, place,
            CompileOptions{.precision = options.precision, .donated = options.donate},
            options.tune);
      } catch (const Interrupted&) {
        throw;
      } catch (const std::exception&) {
        // What cannot be done with symbols can often be done with numbers. If not, it fails again.
        if (variant.example.empty()) throw;
        symbolic = false;
        continue;
      }
      variant.find_pinned(axes);
      ++compilations;
      return std::make_shared<const Variant>(std::move(variant));
    }
  }

  const Place* place_;
  Mutex mutex_;
  Table<Call> calls_;
  Table<Inner> inner_;
  std::unordered_map<std::string, Family> families_;
};

Jit::Jit(JitOptions options) : state_(std::make_unique<State>(std::move(options))) {
  parse_precision(to_string(state_->options.precision));
}

Jit::~Jit() = default;

Jit::Outcome Jit::call(const Function& f, const Arrays& arguments) {
  const std::optional<Arrays> widened = widen_numbers(arguments);
  const Arrays& inputs = widened ? *widened : arguments;
  if (Trace::current() != nullptr) return state_->inline_call(f, inputs);
  for (const int position : state_->options.donate) {
    if (position < 0 || position >= std::ssize(inputs)) {
      fail(ErrorKind::argument, "jit cannot donate argument ", position, " of ", inputs.size());
    }
  }
  const Location location = state_->location(inputs);
  const std::shared_ptr<const Call> call = state_->prepare(f, inputs, *location.place);
  if (call->variant->needs_wide_numbers)
    return this->call(f, widen_numbers_anyway(inputs).value_or(inputs));
  return {call->variant->compiled->run(inputs, call->results, location.committed, call->sizes),
          call->variant->structure};
}

Plan Jit::plan(const Function& f, const Arrays& arguments) {
  return state_->plan(f, arguments, /*timed=*/false);
}

Plan Jit::profile(const Function& f, const Arrays& arguments) {
  return state_->plan(f, arguments, /*timed=*/true);
}

int Jit::compilations() const { return state_->compilations; }

}  // namespace treadle::flat
