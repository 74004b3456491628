// Branches are chosen, loops unrolled and sequences taken apart, all at import.

#include <algorithm>
#include <limits>

#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

bool holds(const Call& call, const Array& condition) {
  require(condition.dtype() == DType::boolean && call.guards().equal(condition.count(), 1),
          "its condition must be a single bool, not ", condition.type());
  return to_dim(call.fold(condition, "its condition").elements[0]) == 1;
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

Values loop(const Call& call) {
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
  const std::int64_t most =
      limit ? call.guards().pin(*limit) : std::numeric_limits<std::int64_t>::max();
  std::int64_t trip = 0;
  while (trip < most && holds(call, tensor_of(trips.state()[0], "its condition")))
    trips.record(run(trip++));
  if (trip == 0 && call.output_count() >= std::ssize(initial)) trips.record_types(run(0));

  Values outputs = trips.outputs();
  outputs.erase(outputs.begin());
  return outputs;
}

Values scan(const Call& call) {
  if (call.opset() < 9) fail(ErrorKind::unsupported, "Scan is not supported before opset 9");
  const Arrays inputs = call.arrays();
  const std::int64_t scanned = call.integer("num_scan_inputs");
  require(scanned > 0 && scanned <= std::ssize(inputs), "num_scan_inputs does not fit its inputs");
  const auto setting = [&](std::string_view name, std::size_t i) {
    const Ints numbers = call.integers(name);
    return i < numbers.size() ? numbers[i] : 0;
  };
  Arrays sources;
  for (Array x : std::span(inputs).last(scanned)) {
    x = move_axis(x, normalize_axis(setting("scan_input_axes", sources.size()), x.rank()), 0);
    sources.push_back(setting("scan_input_directions", sources.size()) == 0 ? x : flip(x, 0));
    require(call.guards().equal(x.size(0), sources[0].size(0)), "its scan inputs differ in length");
  }

  Trips trips(Values(inputs.begin(), inputs.end() - scanned));
  const std::int64_t length = call.guards().pin(sources[0].size(0));
  const auto run = [&](std::int64_t trip) {
    Values arguments = trips.state();
    for (const Array& x : sources)
      arguments.emplace_back(pick(length == 0 ? pad(x, 0, 0, 1) : x, 0, trip));
    return call.run("body", arguments);
  };
  for (std::int64_t trip = 0; trip < length; ++trip) trips.record(run(trip));
  if (length == 0) trips.record_types(run(0));

  Values outputs = trips.outputs();
  for (std::size_t i = 0; trips.state().size() + i < outputs.size(); ++i) {
    auto& rows = std::get<Array>(outputs[trips.state().size() + i]);
    if (setting("scan_output_directions", i) != 0) rows = flip(rows, 0);
    rows = move_axis(rows, 0, normalize_axis(setting("scan_output_axes", i), rows.rank()));
  }
  return outputs;
}

/// The position in an input, counted from the front of the sequence in the first. `spare` is 1 if
/// it may be the end. The default is the last that is allowed.
std::int64_t position(const Call& call, int input, int spare) {
  const std::int64_t size = call.sequence(0).size();
  const std::int64_t given =
      call.has(input) ? call.guards().pin(call.dim(input)) : size + spare - 1;
  require(given >= -size && given < size + spare, "position ", given,
          " is out of range for a sequence of ", size, " tensors");
  return given < 0 ? given + size : given;
}

Values insert(const Call& call) {
  return {call.sequence(0).with(position(call, 2, 1), 0, {call[1]}, call)};
}

Values erase(const Call& call) {
  return {call.sequence(0).with(position(call, 1, 0), 1, {}, call)};
}

Array item_at(const Call& call) {
  const std::int64_t place = position(call, 1, 0);
  return call.sequence(0).items()[place];
}

Values split_to_sequence(const Call& call) {
  const Array x = call[0];
  const int axis = call.axis(x.rank(), 0);
  if (call.has(1) && call[1].rank() > 0) return {Sequence(split(x, axis, call.dims(1)))};
  const Dim each = call.has(1) ? call.dim(1) : 1;
  const std::int64_t count = call.guards().pin(ceil_div(x.size(axis), each));
  call.spend(count);
  Shape sizes(count, each);
  if (count > 0) sizes.back() = x.size(axis) - each * (count - 1);
  Arrays parts = split(x, axis, sizes);
  if (!call.has(1) && !call.flag("keepdims", true)) {
    for (Array& part : parts) part = squeeze(part, {axis});
  }
  return {Sequence(parts)};
}

Array concat_from_sequence(const Call& call) {
  const auto items = call.sequence(0).items();
  const Arrays parts(items.begin(), items.end());
  require(!parts.empty(), "its sequence is empty");
  return call.flag("new_axis") ? stack(parts, call.axis(parts[0].rank() + 1))
                               : concatenate(parts, call.axis(parts[0].rank()));
}

Values sequence_map(const Call& call) {
  const std::int64_t length = call.sequence(0).size();
  std::vector<Arrays> mapped(call.output_count());
  for (std::int64_t item = 0; item < length; ++item) {
    Values arguments;
    for (const Value& input : call.values()) {
      const auto* items = std::get_if<Sequence>(&input);
      require(items == nullptr || items->size() == length, "its sequences differ in length");
      arguments.push_back(items == nullptr ? input : items->items()[item]);
    }
    const Values results = call.run("body", arguments);
    require(results.size() == mapped.size(), "it and its body differ in their number of outputs");
    for (std::size_t i = 0; i < mapped.size(); ++i)
      mapped[i].push_back(tensor_of(results[i], "each result"));
  }
  Values sequences;
  for (const Arrays& items : mapped) sequences.emplace_back(Sequence(items));
  return sequences;
}

Values pass_on(const Call& call) {
  require(call.has(0), "its input is missing or empty");
  return {call.values()[0]};
}

}  // namespace

Operators control_operators() {
  return {
      {"Identity", pass_on},
      {"If",
       [](const Call& call) {
         return call.run(holds(call, call[0]) ? "then_branch" : "else_branch", {});
       }},
      {"Loop", loop},
      {"Scan", scan},

      {"ConcatFromSequence", concat_from_sequence},
      {"SequenceAt", item_at},
      {"SequenceConstruct", [](const Call& call) { return Values{Sequence(call.arrays())}; }},
      {"SequenceEmpty", [](const Call& /*call*/) { return Values{Sequence()}; }},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength",
       [](const Call& call) {
         return constant(call.graph(), Scalar::of(DType::i64, call.sequence(0).size()));
       }},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence},

      {"Optional", [](const Call& call) { return call.has(0) ? pass_on(call) : Values(1); }},
      {"OptionalGetElement", pass_on},
      {"OptionalHasElement",
       [](const Call& call) {
         return constant(call.graph(), Scalar::of(DType::boolean, call.has(0)));
       }},
  };
}

}  // namespace treadle::onnx
