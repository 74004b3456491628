// If, Loop and Scan. Each becomes one node where it can. What sizes or constants decide, what
// changes its shape from trip to trip and what works on sequences is chosen or unrolled at import.
// Where that fails too, or would take many trips, `NeedsData` leaves the node to the host.

#include <algorithm>
#include <exception>
#include <limits>

#include "onnx/closure.h"
#include "onnx/importer.h"
#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

/// With stages, no more trips than these are unrolled.
constexpr std::int64_t kMostUnrolled = 32;

/// One way to import a node. It gives nothing if it does not apply.
using Way = std::function<std::optional<Values>()>;

/// Takes the second way if the first fails. If neither is supported, the first says why.
Values either(const Way& first, const Way& second) {
  std::exception_ptr failure;
  for (const Way* way : {&first, &second}) {
    try {
      if (std::optional<Values> results = (*way)()) return std::move(*results);
    } catch (const NeedsValue&) {
      throw;
    } catch (const NeedsData&) {
      if (way == &second) throw;
      failure = std::current_exception();
    } catch (const Error& error) {
      if (!failure || error.kind() != ErrorKind::unsupported) failure = std::current_exception();
    }
  }
  std::rethrow_exception(failure);
}

/// Checks that a loop of `trips` is better unrolled than run by the host.
void check_unrolling(const Call& call, const Dim& trips) {
  if (call.importer().has_stages() && trips.range().max > kMostUnrolled) {
    throw NeedsData("its trips differ, and are too many to unroll");
  }
}

Values keep_or_unroll(const Call& call, const Way& keep, const Way& unroll) {
  return call.importer().unrolls() ? either(unroll, keep) : either(keep, unroll);
}

std::optional<Arrays> all_tensors(std::span<const Value> values) {
  Arrays arrays;
  for (const Value& value : values) {
    if (!std::holds_alternative<Array>(value)) return std::nullopt;
    arrays.push_back(std::get<Array>(value));
  }
  return arrays;
}

/// Whether `given` starts with arrays of the types of `wanted`.
bool starts_like(const Arrays& given, const Arrays& wanted) {
  const auto alike = [](const Array& a, const Array& b) {
    return a.dtype() == b.dtype() && a.guards().equal(a.shape(), b.shape());
  };
  return given.size() >= wanted.size() &&
         std::equal(wanted.begin(), wanted.end(), given.begin(), alike);
}

Array as_scalar(const Array& condition) {
  require(condition.dtype() == DType::boolean && condition.guards().equal(condition.count(), 1),
          "its condition must be a single bool, not ", condition.type());
  return reshape(condition, {});
}

bool holds(const Call& call, const Array& condition) {
  return to_dim(call.fold(as_scalar(condition), "its condition").elements[0]) == 1;
}

bool is_always_true(const Call& call, const Array& condition) {
  const Folded* known = call.importer().peek(condition);
  return known != nullptr && to_dim(known->elements[0]) == 1;
}

Values branch(const Call& call) {
  const Way choose = [&] {
    return call.run(holds(call, call[0]) ? "then_branch" : "else_branch", {});
  };
  const Way keep = [&]() -> std::optional<Values> {
    const auto no = all_tensors(call.run("else_branch", {}));
    const auto yes = all_tensors(call.run("then_branch", {}));
    if (!no || !yes || no->size() != yes->size() || !starts_like(*no, *yes)) {
      fail(ErrorKind::unsupported,
           "its condition is known only at run time, so both branches must ",
           "give tensors of the same types and shapes");
    }
    const Closure closure(call.graph(), call.captured(), {});
    Arrays operands = closure.operands({});
    operands.insert(operands.begin(), cast(as_scalar(call[0]), DType::i32));
    const Arrays results =
        apply_all(call.graph(), prim::Cond{{closure.close(*no), closure.close(*yes)}}, operands);
    return Values(results.begin(), results.end());
  };
  if (call.importer().follows_flags(as_scalar(call[0]))) return choose().value();
  return keep_or_unroll(call, keep, choose);
}

/// What the trips of a loop hand on to each other, and the rows that they put out.
class Trips {
 public:
  explicit Trips(Values state) : state_(std::move(state)) {}

  const Values& state() const { return state_; }

  /// Takes a trip's results: the next state, then a row for each further output.
  void record(const Values& results) {
    if (results.size() < state_.size()) fail(ErrorKind::model, "its body has too few outputs");
    std::copy_n(results.begin(), state_.size(), state_.begin());
    rows_.resize(results.size() - state_.size());
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      rows_[i].push_back(tensor_of(results[state_.size() + i], "each row of a scan output"));
    }
  }

  /// For a loop without trips: takes only the types of the rows from a trial run.
  void record_types(const Values& results) {
    const Values initial = state_;
    record(results);
    state_ = initial;
    empty_ = true;
  }

  /// The final state, then the stacked rows.
  Values outputs() const {
    Values all = state_;
    for (const Arrays& rows : rows_) {
      Shape none = rows[0].shape();
      none.insert(none.begin(), 0);
      all.emplace_back(empty_ ? full(rows[0].graph(), {rows[0].dtype(), none}, 0) : stack(rows, 0));
    }
    return all;
  }

 private:
  Values state_;
  std::vector<Arrays> rows_;
  bool empty_ = false;
};

Values unrolled_loop(const Call& call) {
  const Array yes = constant(call.graph(), Scalar::of(DType::boolean, true));
  Values initial{call.maybe(1).value_or(yes)};
  for (std::size_t i = 2; i < call.values().size(); ++i) initial.push_back(call.values()[i]);
  const std::optional<Dim> limit = call.has(0) ? std::optional(call.dim(0)) : std::nullopt;

  Trips trips(initial);
  const auto run = [&](std::int64_t trip) {
    Values arguments = trips.state();
    arguments.insert(arguments.begin(), constant(call.graph(), Scalar::of(DType::i64, trip)));
    return call.run("body", arguments);
  };
  if (limit && !limit->is_constant()) check_unrolling(call, *limit);
  const std::int64_t most =
      limit ? call.guards().pin(*limit) : std::numeric_limits<std::int64_t>::max();
  std::int64_t trip = 0;
  while (trip < most && holds(call, tensor_of(trips.state()[0], "its condition"))) {
    check_unrolling(call, trip + 1);
    trips.record(run(trip++));
  }
  if (trip == 0 && call.output_count() >= std::ssize(initial)) {
    try {
      trips.record_types(run(0));
    } catch (const Error& error) {
      // The trip that is not taken may well be impossible, as is one over an empty tensor.
      if (error.kind() != ErrorKind::argument || !call.importer().has_stages()) throw;
      throw NeedsData(error.what());
    }
  }

  Values outputs = trips.outputs();
  outputs.erase(outputs.begin());
  return outputs;
}

/// A Loop whose number of trips is known only at run time. `next` is the body's condition and
/// state.
Arrays while_loop(const Call& call, const Closure& closure, const Arrays& state, Arrays next) {
  Graph& graph = call.graph();
  const Arrays& parameters = closure.parameters();
  const Array& trip = parameters.back();
  Array again = parameters.front();
  if (call.has(0)) again = again & (trip < reshape(call[0], {}));
  next.push_back(trip + 1);
  Arrays first = state;
  first.push_back(constant(graph, Scalar{DType::i64, 0}));
  const prim::While node{closure.close({again}), closure.close(next), closure.constants()};
  return apply_all(graph, node, closure.operands(first));
}

std::optional<Values> kept_loop(const Call& call, bool& endless) {
  Graph& graph = call.graph();
  const auto given =
      std::span(call.values()).subspan(std::min<std::size_t>(call.values().size(), 2));
  std::optional<Arrays> state = all_tensors(given);
  if (!state) return std::nullopt;
  const Array yes = constant(graph, Scalar::of(DType::boolean, true));
  state->insert(state->begin(), as_scalar(call.maybe(1).value_or(yes)));
  std::vector<TensorType> types = types_of(*state);
  types.push_back({DType::i64, {}});
  Arrays captured = call.captured();
  if (call.has(0)) captured.push_back(call[0]);
  const Closure closure(graph, captured, types);

  // The body runs only while its condition holds.
  const Arrays& parameters = closure.parameters();
  Values arguments{parameters.back(), yes};
  arguments.insert(arguments.end(), parameters.begin() + 1, parameters.end() - 1);
  std::optional<Arrays> next = all_tensors(call.run("body", arguments));
  if (!next || next->empty()) return std::nullopt;
  next->front() = as_scalar(next->front());
  if (!starts_like(*next, *state)) return std::nullopt;

  const auto carries = static_cast<int>(state->size());
  bool stacks = false;
  for (int i = carries; i < std::ssize(*next); ++i) stacks = stacks || call.wants(i - 1);
  const bool goes_on = is_always_true(call, next->front());
  const bool counted = goes_on && call.has(0);
  endless = goes_on && !counted && is_always_true(call, state->front());
  if (endless) return std::nullopt;
  Arrays results;
  if (counted && (stacks || (call.peek(0) && is_always_true(call, state->front())))) {
    const Dim length = holds(call, state->front()) ? call.guards().max(call.dim(0), 0) : 0;
    state->push_back(iota(graph, length));
    results =
        apply_all(graph, prim::Scan{closure.close(*next), length, closure.constants(), carries},
                  closure.operands(*state));
  } else if (!stacks) {
    results = while_loop(call, closure, *state, {next->begin(), next->begin() + carries});
    results.pop_back();
  } else {
    return std::nullopt;
  }
  return Values(results.begin() + 1, results.end());
}

Values loop(const Call& call) {
  bool endless = false;
  const Way unroll = [&] {
    if (endless) fail(ErrorKind::unsupported, "it never ends: it has no limit and no condition");
    return unrolled_loop(call);
  };
  return keep_or_unroll(call, [&] { return kept_loop(call, endless); }, unroll);
}

/// The `sources` have time as their first axis.
Values unrolled_scan(const Call& call, const Arrays& state, const Arrays& sources) {
  Trips trips(Values(state.begin(), state.end()));
  check_unrolling(call, sources[0].size(0));
  const std::int64_t length = call.guards().pin(sources[0].size(0));
  const auto run = [&](std::int64_t trip) {
    Values arguments = trips.state();
    for (const Array& x : sources)
      arguments.emplace_back(pick(length == 0 ? pad(x, 0, 0, 1) : x, 0, trip));
    return call.run("body", arguments);
  };
  for (std::int64_t trip = 0; trip < length; ++trip) trips.record(run(trip));
  if (length == 0) trips.record_types(run(0));
  return trips.outputs();
}

std::optional<Values> kept_scan(const Call& call, const Arrays& state, const Arrays& sources) {
  Arrays operands = state;
  operands.insert(operands.end(), sources.begin(), sources.end());
  std::vector<TensorType> types = types_of(operands);
  for (TensorType& type : std::span(types).last(sources.size()))
    type.shape.erase(type.shape.begin());
  const Closure closure(call.graph(), call.captured(), types);
  const auto next =
      all_tensors(call.run("body", {closure.parameters().begin(), closure.parameters().end()}));
  if (!next || !starts_like(*next, state)) return std::nullopt;
  const prim::Scan node{closure.close(*next), sources[0].size(0), closure.constants(),
                        static_cast<int>(state.size())};
  const Arrays results = apply_all(call.graph(), node, closure.operands(operands));
  return Values(results.begin(), results.end());
}

Values scan_over(const Call& call, const Arrays& inputs) {
  const std::int64_t scanned = call.integer("num_scan_inputs");
  require(scanned > 0 && scanned <= std::ssize(inputs), "num_scan_inputs does not fit its inputs");
  const auto setting = [&](std::string_view name, std::size_t i) {
    const Ints numbers = call.integers(name);
    return i < numbers.size() ? numbers[i] : 0;
  };
  Arrays sources;
  for (Array x : std::span(inputs).last(scanned)) {
    x = move_axis(x, normalize_axis(setting("scan_input_axes", sources.size()), x.rank()), 0);
    const auto* directions = call.opset() < 9 ? "directions" : "scan_input_directions";
    sources.push_back(setting(directions, sources.size()) == 0 ? x : flip(x, 0));
    require(call.guards().equal(x.size(0), sources[0].size(0)), "its scan inputs differ in length");
  }

  const Arrays state(inputs.begin(), inputs.end() - scanned);
  Values outputs = keep_or_unroll(
      call, [&] { return kept_scan(call, state, sources); },
      [&] { return unrolled_scan(call, state, sources); });
  for (std::size_t i = 0; state.size() + i < outputs.size(); ++i) {
    auto& rows = std::get<Array>(outputs[state.size() + i]);
    if (setting("scan_output_directions", i) != 0) rows = flip(rows, 0);
    rows = move_axis(rows, 0, normalize_axis(setting("scan_output_axes", i), rows.rank()));
  }
  return outputs;
}

/// In opset 8 everything has a batch as its first axis, and the first input has each entry's
/// length.
Values batched_scan(const Call& call) {
  const int count = static_cast<int>(call.values().size());
  const std::int64_t states = count - 1 - call.integer("num_scan_inputs");
  const std::int64_t batch = call.guards().pin(call[count - 1].size(0));
  const Dim longest = call[count - 1].size(1);
  call.spend(batch);
  const Shape lengths = call.has(0) ? call.dims(0) : Shape(batch, longest);
  require(batch > 0 && std::ssize(lengths) == batch,
          "it needs a batch, and a length for each entry");
  std::vector<Arrays> entries(call.output_count());
  for (std::int64_t entry = 0; entry < batch; ++entry) {
    Arrays inputs;
    for (int i = 1; i < count; ++i) {
      const Array x = pick(call[i], 0, entry);
      inputs.push_back(i <= states ? x : slice(x, 0, 0, lengths[entry]));
    }
    const Values results = scan_over(call, inputs);
    require(results.size() >= entries.size(), "its body has too few outputs");
    for (int i = 0; i < std::ssize(entries); ++i) {
      const Array x = tensor_of(results[i], "each result");
      entries[i].push_back(i < states ? x : pad(x, 0, 0, longest - lengths[entry]));
    }
  }
  Values outputs;
  for (const Arrays& each : entries) outputs.emplace_back(stack(each, 0));
  return outputs;
}

Values scan(const Call& call) {
  return call.opset() < 9 ? batched_scan(call) : scan_over(call, call.arrays());
}

}  // namespace

Operators control_operators() { return {{"If", branch}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace treadle::onnx
