// A vocabulary is too long to sort, or to draw a random number for each token. So it is cut into
// blocks, which all cores work on, and a choice is that of a block and then of a place in it.

#include "llm/sampler.h"

#include <limits>

#include "ops/ops.h"
#include "ops/random.h"

namespace treadle::llm {
namespace {

using ops::Array;
using ops::kKeepDims;

constexpr std::int64_t kBlock = 512;
constexpr double kImpossible = -std::numeric_limits<double>::infinity();

/// From [row, token] to [row, block, place].
Array in_blocks(const Array& x, double filler) {
  const Dim blocks = ceil_div(x.size(1), kBlock);
  return split_axis(pad(x, 1, 0, blocks * kBlock - x.size(1), filler), 1, {blocks, kBlock});
}

/// 0, 1, 2 and so on, beside the last axis of `x`.
Array places_in(const Array& x) { return cast(ops::iota(x.graph(), x.size(-1)), DType::i32); }

/// The first of `labels` at which `x` is greatest, along the last axis.
Array label_of_greatest(const Array& x, const Array& labels) {
  const Array greatest = equal(x, max(x, {-1}, kKeepDims));
  return min(where(greatest, labels, std::numeric_limits<std::int32_t>::max()), {-1});
}

/// For each element, the sum of those before it along the last axis.
Array sums_before(const Array& x) { return cumulative(Fn::add, x, -1) - x; }

/// A place in each row, with a probability in proportion to its weight. `chance` is [row, 1], and
/// uniform. However the sums are rounded, a weight of 0 is never drawn.
Array draw(const Array& weights, const Array& chance) {
  const Array reached = sums_before(weights) <= chance * sum(weights, {1}, kKeepDims);
  return max(where(reached & (weights > 0), places_in(weights), 0), {1}, kKeepDims);
}

/// The least of the fewest greatest weights that make up a `share` of their row. Weights from 0 to
/// 1 are in the order of their 30 bits, and each round finds some of those. A GPU wants few rounds.
Array least_of_nucleus(const Array& weights, const Array& share, const Target& target) {
  constexpr int kBits = 30;
  const int bits = target.is_gpu() ? 5 : 1;
  const auto as_float = [](const Array& x) { return ops::apply(prim::Bitcast{DType::f32}, {x}); };
  const auto round = [&](Graph& graph, const ops::Arrays& in) {
    const auto [all, goal, found, shift] = std::tie(in[0], in[1], in[2], in[3]);
    const Array digits = cast(ops::iota(graph, (1 << bits) - 1), DType::i32) + 1;
    const Array tried = found | ops::map(Fn::shift_left, {digits, shift});
    const Array each = expand_dims(all, {1});
    const Array kept = where(each >= expand_dims(as_float(tried), {2, 3}), each, 0);
    const Array enough = sum(sum(kept, {3}), {2}) >= goal;
    return ops::Arrays{max(where(enough, tried, found), {1}, kKeepDims)};
  };
  Graph& graph = weights.graph();
  const Array shifts = (kBits - bits) - cast(ops::iota(graph, kBits / bits), DType::i32) * bits;
  const ops::Arrays operands{weights, share * sum(sum(weights, {2}), {1}, kKeepDims),
                             full(graph, {DType::i32, {weights.size(0), 1}}, ops::Operand(0)),
                             shifts};
  std::vector<TensorType> types = types_of(operands);
  types.back().shape.clear();
  const prim::Scan search{.body = ops::trace(graph, types, round),
                          .length = shifts.size(0),
                          .constants = 2,
                          .carries = 1};
  return expand_dims(as_float(apply_all(graph, search, operands)[0]), {2});
}

Array draw_from_all(Array weights, const Array& chances, const std::optional<Array>& top_p,
                    const Target& target) {
  if (top_p) weights = where(weights >= least_of_nucleus(weights, *top_p, target), weights, 0);
  const Array block = draw(sum(weights, {2}), slice(chances, 1, 0, 1));
  const Array its_places = broadcast_to(expand_dims(block, {2}), {block.size(0), 1, kBlock});
  const Array its_weights = squeeze(take_along_axis(weights, its_places, 1), {1});
  return block * kBlock + draw(its_weights, slice(chances, 1, 1, 1));
}

Array draw_from_sorted(Array weights, const Array& chances, const SamplerSettings& settings) {
  weights = where(cast(places_in(weights), DType::f32) < settings.top_k, weights, 0);
  const Array needed = sums_before(weights) <= settings.top_p * sum(weights, {1}, kKeepDims);
  return draw(where(needed, weights, 0), slice(chances, 1, 0, 1));
}

}  // namespace

Array sample(const Array& logits, const Array& keys, const SamplerKind& kind,
             const SamplerSettings& settings, const Target& target) {
  const Array blocks = in_blocks(logits, kImpossible);
  const Array peaks = max(blocks, {2});
  const Array peak = max(peaks, {1}, kKeepDims);
  const auto weights_of = [&](const Array& x) {
    return exp((x - expand_dims(peak, axis_range(2, x.rank()))) / settings.temperature);
  };
  const Array chances = ops::random::uniform(keys, {DType::f32, {2}});
  const Array token = [&] {
    if (kind.greedy) {
      const Array best = label_of_greatest(blocks, places_in(blocks)) + places_in(peaks) * kBlock;
      return expand_dims(label_of_greatest(peaks, best), {1});
    }
    if (kind.sorted == 0) {
      const auto top_p = kind.nucleus ? std::optional(settings.top_p) : std::nullopt;
      return draw_from_all(weights_of(blocks), chances, top_p, target);
    }
    const auto [best, tokens] = top_k(logits, kind.sorted);
    const Array place = draw_from_sorted(weights_of(best), chances, settings);
    return cast(take_along_axis(tokens, place, 1), DType::i32);
  }();
  return squeeze(where(abs(peak) < -kImpossible, token, kNoToken), {1});
}

}  // namespace treadle::llm
