// Sequences and optionals, which are taken apart at import.

#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

/// The position in an input, counted from the front of the sequence in the first. `spare` is 1 if
/// it may be the end. The default is the last that is allowed.
std::int64_t position(const Call& call, int input, int spare) {
  const std::int64_t size = call.sequence(0).size();
  const std::int64_t given =
      call.has(input) ? call.guards().pin(call.dim(input)) : size + spare - 1;
  return sequence_position(given, size, spare);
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

std::int64_t sequence_position(std::int64_t given, std::int64_t size, int spare) {
  require(given >= -size && given < size + spare, "position ", given,
          " is out of range for a sequence of ", size, " tensors");
  return given < 0 ? given + size : given;
}

Operators sequence_operators() {
  return {
      {"Identity", pass_on},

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
