#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

Array gather(const Call& call) {
  const Array x = call[0];
  const Array indices = call[1];
  const int axis = call.axis(x.rank(), 0);
  const std::optional<FoldedElement> index =
      is_integer(indices.dtype()) ? call.peek(1) : std::nullopt;
  if (!index) return take(x, indices, axis);
  return expand_dims(pick(x, axis, to_dim(*index)), axis_range(axis, axis + indices.rank()));
}

std::optional<Fn> reduction_of(const Call& call) {
  const std::string_view name = call.choice("reduction", {"none", "add", "mul", "min", "max"});
  for (const Fn fn : {Fn::add, Fn::mul, Fn::min, Fn::max}) {
    if (name == to_string(fn)) return fn;
  }
  return std::nullopt;
}

Array scatter_elements(const Call& call) {
  return put_along_axis(call[0], call[1], call[2], call.axis(call[0].rank(), 0),
                        reduction_of(call));
}

Array one_hot(const Call& call) {
  const int rank = call[0].rank() + 1;
  const int axis = call.axis(rank, -1);
  require(call[1].count() == 1, "its depth must be a single number");
  const Dim depth = to_dim(call.fold(cast(call[1], DType::i64), "its depth").elements[0]);
  const Array indices = expand_dims(cast(call[0], DType::i64), {axis});
  const Array hot =
      equal(where(indices < 0, indices + depth, indices), iota(call.graph(), depth, axis, rank));
  return where(hot, pick(call[2], 0, 1), pick(call[2], 0, 0));
}

Array reverse_sequence(const Call& call) {
  const Array x = call[0];
  const int time = normalize_axis(call.integer("time_axis", 0), x.rank());
  const Array lengths =
      along(call[1], normalize_axis(call.integer("batch_axis", 1), x.rank()), x.rank());
  const Array steps = iota(call.graph(), x.size(time), time, x.rank());
  return take_along_axis(
      x, broadcast_to(where(steps < lengths, lengths - 1 - steps, steps), x.shape()), time);
}

/// Writes a run of positions into each batch entry of a cache.
Array tensor_scatter(const Call& call) {
  const Array cache = call[0];
  const Array update = call[1];
  const int axis = call.axis(cache.rank(), -2);
  Array positions = iota(call.graph(), update.size(axis), axis, cache.rank());
  if (call.has(2)) positions = positions + along(call[2], 0, cache.rank());
  if (call.choice("mode", {"linear", "circular"}) == "circular") {
    positions = confine(positions, cache.size(axis), Border::wrap);
  }
  return put_along_axis(cache, broadcast_to(positions, update.shape()), update, axis);
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", gather},
      {"GatherElements",
       [](const Call& call) {
         return take_along_axis(call[0], call[1], call.axis(call[0].rank(), 0));
       }},
      {"GatherND",
       [](const Call& call) {
         return gather_nd(call[0], call[1],
                          normalize_axis(call.integer("batch_dims", 0), call[1].rank()));
       }},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND",
       [](const Call& call) { return scatter_nd(call[0], call[1], call[2], reduction_of(call)); }},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace treadle::onnx
