#include <algorithm>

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

using Scatter = std::function<Array(const Array& x, const Array& updates, std::optional<Fn>)>;

/// The mean of each element and its updates. Integers round down.
Array scatter_mean(const Array& x, const Array& updates, const Scatter& scatter) {
  const bool small = is_integer(x.dtype()) && bit_width(x.dtype()) < 64;
  const DType wide = small ? DType::i64 : compute_type(x.dtype());
  const auto ones = [&](const Array& like) { return full(x.graph(), {wide, like.shape()}, 1); };
  const Array total = scatter(cast(x, wide), cast(updates, wide), Fn::add);
  const Array count = scatter(ones(x), ones(updates), Fn::add);
  return cast((is_float(wide) ? total : total - mod(total, count)) / count, x.dtype());
}

Array scatter_reduced(const Call& call, const Scatter& scatter) {
  const auto name = call.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (name == "mean") return scatter_mean(call[0], call[2], scatter);
  for (const Fn fn : {Fn::add, Fn::mul, Fn::min, Fn::max}) {
    if (name == to_string(fn)) return scatter(call[0], call[2], fn);
  }
  return scatter(call[0], call[2], std::nullopt);
}

Array scatter_elements(const Call& call) {
  return scatter_reduced(call, [&](const Array& x, const Array& updates, std::optional<Fn> fn) {
    return put_along_axis(x, call[1], updates, call.axis(x.rank(), 0), fn);
  });
}

Array scatter_tuples(const Call& call) {
  return scatter_reduced(call, [&](const Array& x, const Array& updates, std::optional<Fn> fn) {
    if (call[1].size(-1) != 0) return scatter_nd(x, call[1], updates, fn);
    // An empty tuple addresses the whole tensor.
    return squeeze(scatter_nd(expand_dims(x, {0}), pad(call[1], -1, 0, 1), updates, fn), {0});
  });
}

/// How often each n-gram of `pool`, a matrix, occurs in each row of `x`.
Array count_grams(const Array& x, const Array& pool, std::int64_t most_skipped) {
  const Dim length = pool.size(1);
  Array counts = full(x.graph(), {DType::f32, {x.size(0), pool.size(0)}}, 0);
  for (std::int64_t skip = 0; skip <= (length == 1 ? 0 : most_skipped); ++skip) {
    if (!x.guards().less((length - 1) * (skip + 1), x.size(1))) break;
    const Array grams = expand_dims(windows(x, 1, length, 1, skip + 1), {2});
    counts = counts + sum(cast(min(equal(grams, pool), {3}), DType::f32), {1});
  }
  return counts;
}

Array weigh_grams(const Call& call) {
  if (call.find("pool_strings") != nullptr)
    fail(ErrorKind::unsupported, "strings are not supported");
  require(call[0].rank() == 1 || call[0].rank() == 2, "it takes a vector or a matrix");
  const Array x = cast(call[0].rank() == 1 ? expand_dims(call[0], {0}) : call[0], DType::i64);
  const Array pool = vector_of(call, DType::i64, call.integers("pool_int64s"));
  const Ints places = call.integers("ngram_indexes");
  Shape starts = call.dims(-1, "ngram_counts");
  require(!places.empty() && !starts.empty(), "it has no n-grams");
  starts.push_back(pool.count());
  Arrays parts;
  for (int n = 1; n < std::ssize(starts); ++n) {
    const Dim count = (starts[n] - starts[n - 1]) / n;
    const bool wanted =
        n >= call.integer("min_gram_length") && n <= call.integer("max_gram_length");
    const std::int64_t most_skipped = wanted ? call.integer("max_skip_count") : 0;
    call.spend(std::min(most_skipped, call.guards().example(x.size(1))));
    parts.push_back(
        wanted ? count_grams(x, reshape(slice(pool, 0, starts[n - 1], count * n), {count, n}),
                             most_skipped)
               : full(call.graph(), {DType::f32, {x.size(0), count}}, 0));
  }
  Array counts = concatenate(parts, 1);
  const auto mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = minimum(counts, 1);
  const Array zeros =
      full(call.graph(), {DType::f32, {x.size(0), Dim(std::ranges::max(places)) + 1}}, 0);
  const Array columns = broadcast_to(vector_of(call, DType::i64, places), counts.shape());
  Array result = put_along_axis(zeros, columns, counts, 1, Fn::add);
  if (const auto* weights = call.find<std::vector<double>>("weights"); weights && mode != "TF") {
    // Implementations index the weights as they do the result.
    result = result * slice(vector_of(call, DType::f32, *weights), 0, 0, result.size(1));
  }
  return call[0].rank() == 1 ? squeeze(result, {0}) : result;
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
      {"ScatterND", scatter_tuples},
      {"TensorScatter", tensor_scatter},
      {"TfIdfVectorizer", weigh_grams},
  };
}

}  // namespace treadle::onnx
