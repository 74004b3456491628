// Operators whose results have a size that their data decides. Each goes in parts. The first moves
// what it selects to the front and counts it, and the next has that count as a dimension.

#include <limits>

#include "onnx/importer.h"
#include "onnx/operators.h"
#include "ops/narrow.h"

namespace treadle::onnx {
namespace {

using Convert = std::function<Outputs(const Call&)>;

Operator in_parts(std::string_view type, std::span<const Convert> parts) {
  Operator row{type, parts.front()};
  if (parts.size() > 1) row.rest = std::make_shared<Operator>(in_parts(type, parts.subspan(1)));
  return row;
}

Operator in_parts(std::string_view type, std::initializer_list<Convert> parts) {
  return in_parts(type, std::span(parts));
}

Values hand_on(Arrays work) { return {Sequence(std::move(work))}; }
Array work(const Call& call, int number) { return call.sequence(0).items()[number]; }

/// The count that the part before handed on first.
Dim measured(const Call& call) { return call.importer().measure(work(call, 0)); }

Array flat(const Array& x) { return reshape(x, {x.count()}); }

/// The positions along the last axis of `x`, in the narrowest type that is fast and holds them.
Array positions_in(const Array& x) {
  const bool few = x.guards().less(x.size(-1), std::numeric_limits<std::int32_t>::max());
  return broadcast_to(cast(iota(x.graph(), x.size(-1)), few ? DType::i32 : DType::i64), x.shape());
}

/// Moves each element along the last axis to its `place`. No two have the same.
Array put_at(const Array& x, const Array& place) {
  Axes follows = axis_range(0, x.rank());
  follows.back() = prim::kIndexed;
  return ops::apply(prim::Scatter{follows, {}, /*unique=*/true},
                    {full(x.graph(), x.type(), 0), x, place});
}

/// The most elements that `mask` selects in a row, and each row's positions with those first. Both
/// they and the others keep their order.
Arrays select(const Array& mask) {
  const Array positions = positions_in(mask);
  if (mask.count() == 0) return {from_sizes(mask.graph(), {0}), positions};
  const Array so_far = cumulative(Fn::add, cast(mask, positions.dtype()), -1);
  const Array counts = slice(so_far, -1, mask.size(-1) - 1, 1);
  return {cast(max(flat(counts), {0}), DType::i64),
          put_at(positions, where(mask, so_far - 1, counts + positions - so_far))};
}

/// The selected positions, from what `select` handed on.
Array selected(const Call& call) { return slice(work(call, 1), -1, 0, measured(call)); }

/// For each axis of `shape`, where the row-major `positions` lie along it.
Arrays coordinates(Array positions, const Shape& shape) {
  Arrays all(shape.size(), positions);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    all[axis] = cast(axis == 0 ? positions : positions % shape[axis], DType::i64);
    positions = positions / shape[axis];
  }
  return all;
}

Values find_nonzero(const Call& call) {
  const Array x = call[0];
  // Old exporters count so: they take the non-zeros of a tensor of ones.
  if (const Node& node = call.graph()[x.id()]; node.is<prim::Broadcast>()) {
    const Folded* source = call.importer().peek({call.graph(), node.operands[0]});
    if (source != nullptr && source->elements.size() == 1 &&
        whole_number(source->elements[0]) == Dim(1)) {
      return hand_on({from_sizes(call.graph(), {x.count()}), iota(call.graph(), x.count())});
    }
  }
  return hand_on(select(flat(cast(x, DType::boolean))));
}

Array list_nonzero(const Call& call) {
  // A scalar counts as a vector, as in onnxruntime.
  return stack(coordinates(selected(call), call[1].rank() > 0 ? call[1].shape() : Shape{1}), 0);
}

/// The operand as Compress and Unique see it, and the axis on which they work.
std::pair<Array, int> with_axis(const Call& call, const Array& x) {
  if (call.find("axis") == nullptr) return {flat(x), 0};
  return {x, call.axis(x.rank())};
}

Values find_kept(const Call& call) {
  const auto [x, axis] = with_axis(call, call[0]);
  const Array mask = call[1];
  require(mask.dtype() == DType::boolean && mask.rank() == 1,
          "its condition must be a vector of bool, not ", mask.type());
  return hand_on(select(slice(mask, 0, 0, call.guards().min(mask.size(0), x.size(axis)))));
}

Array take_kept(const Call& call) {
  const auto [x, axis] = with_axis(call, call[1]);
  return take(x, selected(call), axis);
}

/// The stable lexicographic order of the rows of a matrix: a sort by each column, from the last.
Array order_of_rows(const Array& rows) {
  if (rows.size(1) == 1) return argsort(flat(rows));
  const Array start = iota(rows.graph(), rows.size(0));
  const Subgraph by_column = trace(rows.graph(), {start.type(), {rows.dtype(), {rows.size(0)}}},
                                   [](Graph& /*graph*/, const Arrays& in) {
                                     return Arrays{take(in[0], argsort(take(in[1], in[0], 0)), 0)};
                                   });
  return apply_all(rows.graph(), prim::Scan{by_column, rows.size(1), 0, 1, /*reverse=*/true},
                   {start, transpose(rows, {1, 0})})[0];
}

/// Hands on where each run of equal items starts, the items' order, and the run of each in it.
Values find_runs(const Call& call) {
  const auto [x, axis] = with_axis(call, call[0]);
  const Dim count = x.size(axis);
  const Array none = iota(call.graph(), 0);
  if (count == 0) return hand_on({from_sizes(call.graph(), {0}), none, none, none});
  const Array rows = merge_axes(move_axis(x, axis, 0), 1, x.rank());
  const Array order = order_of_rows(rows);
  const Array sorted = take(rows, order, 0);
  const Array earlier = slice(sorted, 0, 0, count - 1);
  const Array later = slice(sorted, 0, 1, count - 1);
  const Array differs = not_equal(earlier, later) & ~(is_nan(earlier) & is_nan(later));
  const Array starts = pad(max(differs, {1}), 0, 1, 0, 1);
  Arrays found = select(starts);
  found.push_back(order);
  found.push_back(cast(cumulative(Fn::add, cast(starts, found[1].dtype()), 0) - 1, DType::i64));
  return hand_on(found);
}

Arrays list_runs(const Call& call) {
  const auto [x, axis] = with_axis(call, call[1]);
  const Array starts = cast(selected(call), DType::i64);
  if (starts.size(0) == 0) return {x, starts, starts, starts};
  const Array order = work(call, 2);
  Array firsts = take(order, starts, 0);
  Array runs = put_at(work(call, 3), order);
  Array counts = pad(starts, 0, -1, 1, x.size(axis)) - starts;
  if (!call.flag("sorted", true)) {
    const Array by_first = argsort(firsts);
    firsts = take(firsts, by_first, 0);
    counts = take(counts, by_first, 0);
    runs = take(put_at(iota(call.graph(), starts.size(0)), by_first), runs, 0);
  }
  return {take(x, firsts, axis), firsts, runs, counts};
}

/// The operands of NonMaxSuppression, which follow the work in all parts but the first.
struct Detections {
  Detections(const Call& call, int first)
      : boxes(widen(call[first])),
        scores(widen(call[first + 1])),
        limit(number(call, first + 2, DType::i64)),
        overlap(number(call, first + 3, boxes.dtype())) {
    Guards& guards = call.guards();
    require(boxes.rank() == 3 && scores.rank() == 3 && guards.equal(boxes.size(2), 4) &&
                guards.equal(boxes.size(0), scores.size(0)) &&
                guards.equal(boxes.size(1), scores.size(2)),
            "it takes boxes [batch, count, 4] and scores [batch, classes, count], not ",
            guards.example(boxes.shape()), " and ", guards.example(scores.shape()));
    if (call.has(first + 4)) threshold = number(call, first + 4, scores.dtype());
  }

  /// An operand that is 0 if it is missing or empty.
  static Array number(const Call& call, int input, DType dtype) {
    const bool given = call.has(input) && call[input].count() != 0;
    return given ? cast(reshape(call[input], {}), dtype) : Operand(0).in(call.graph(), dtype);
  }

  Array qualifies(const Array& score) const {
    return (limit > 0) & (threshold ? score > *threshold : ~is_nan(score));
  }

  Array boxes;
  Array scores;
  Array limit;
  Array overlap;
  std::optional<Array> threshold;
};

/// Few scores pass a threshold, so they are first looked for in blocks of this many.
constexpr int kScoresInBlock = 32;

/// Whether each [batch, class, block, box in it] is a candidate.
Array candidates_by_block(const Detections& given) {
  const Dim count = given.scores.size(2);
  const Dim blocks = ceil_div(count, kScoresInBlock);
  const Array padded = pad(given.qualifies(given.scores), 2, 0, blocks * kScoresInBlock - count);
  return split_axis(padded, 2, {blocks, kScoresInBlock});
}

Values find_blocks(const Call& call) {
  return hand_on(select(max(candidates_by_block(Detections(call, 0)), {3})));
}

/// Hands on what `select` does for the boxes of those blocks, and then the blocks.
Values find_candidates(const Call& call) {
  const Array blocks = selected(call);
  Shape shape = blocks.shape();
  shape.emplace_back(kScoresInBlock);
  const Array mask = take_along_axis(candidates_by_block(Detections(call, 1)),
                                     broadcast_to(expand_dims(blocks, {3}), shape), 2);
  Arrays found = select(merge_axes(mask, 2, 4));
  found.push_back(blocks);
  return hand_on(found);
}

/// The larger and the smaller of two numbers, in one instruction that knows no NaN.
Array larger(const Array& a, const Array& b) { return where(a > b, a, b); }
Array smaller(const Array& a, const Array& b) { return where(a < b, a, b); }

/// The rank of a box that is kept or dropped. It is below that of any score.
constexpr std::int32_t kSettled = std::numeric_limits<std::int32_t>::min();

/// Integers in the order of the scores.
Array ranks_of(const Array& scores) {
  const Array bits = bitcast(cast(scores, DType::f32), DType::i32);
  return where(bits < 0, kSettled - bits, bits);
}

/// What the trips of a suppression take.
enum Suppression : std::uint8_t {
  kEdges,  ///< Each box's low and high edge along one axis of the image, then along the other.
  kArea = 4,
  kMostOverlap,
  kMostKept,
  kRanks,
  kTop,     ///< The highest rank in each row.
  kChosen,  ///< For each trip, the position of the box that it kept, or -1.
  kTrips,
};

/// One trip, for all classes at once: keeps the best box that is left, and drops those that it
/// overlaps. That needs no sort, whose code would depend on the number of boxes.
Arrays keep_best(Graph& /*graph*/, const Arrays& in) {
  const Array& ranks = in[kRanks];
  const Array positions = positions_in(ranks);
  const Array best =
      min(where(equal(ranks, in[kTop]), positions, ranks.size(-1) - 1), {-1}, kKeepDims);
  const auto own = [&](int part) { return take_along_axis(in[part], best, -1); };
  const auto shared = [&](int low) {
    return smaller(in[low + 1], own(low + 1)) - larger(in[low], own(low));
  };
  const Array both = shared(kEdges) * shared(kEdges + 2);
  const Array overlaps = (smaller(shared(kEdges), shared(kEdges + 2)) > 0) &
                         (both / (in[kArea] + own(kArea) - both) > in[kMostOverlap]);
  const Array next = where(overlaps | equal(positions, best), kSettled, ranks);
  const Array chosen = ops::apply(
      prim::Scatter{{0, 1, prim::kIndexed}, {}, /*unique=*/true},
      {in[kChosen], where(in[kTop] > kSettled, best, -1), broadcast_to(in[kTrips], best.shape())});
  return {next, max(next, {-1}, kKeepDims), chosen, in[kTrips] + 1};
}

/// For each row of `boxes`, the positions of those that are kept, the best first, and then -1s.
Array kept_among(const Call& call, const Detections& given, const Array& boxes,
                 const Array& ranks) {
  Graph& graph = call.graph();
  const bool centred = call.flag("center_point_box");
  Arrays in;
  for (const int side : {0, 1}) {
    const Array a = pick(boxes, -1, side);
    const Array b = pick(boxes, -1, side + 2);
    in.push_back(centred ? a - b / 2 : minimum(a, b));
    in.push_back(centred ? a + b / 2 : maximum(a, b));
  }
  in.insert(in.end(), {(in[1] - in[0]) * (in[3] - in[2]), given.overlap, given.limit, ranks,
                       max(ranks, {-1}, kKeepDims), full(graph, positions_in(ranks).type(), -1),
                       Operand(0).in(graph, DType::i64)});
  const auto goes_on = [](Graph& /*graph*/, const Arrays& now) {
    return Arrays{(max(now[kTop], {0, 1, 2}) > kSettled) & (now[kTrips] < now[kMostKept])};
  };
  const prim::While loop{trace(graph, types_of(in), goes_on), trace(graph, types_of(in), keep_best),
                         kRanks};
  return apply_all(graph, loop, in)[kChosen - kRanks];
}

/// Hands on what `select` does for the kept boxes, then their positions among the candidates, and
/// the candidates' among all boxes.
Values suppress(const Call& call) {
  const Detections given(call, 1);
  const Array found = selected(call);
  if (found.count() == 0)
    return hand_on({from_sizes(call.graph(), {0}), flat(found), found, found});
  const Array block = take_along_axis(work(call, 2), found / kScoresInBlock, -1);
  const Array place = cast(block, found.dtype()) * kScoresInBlock + found % kScoresInBlock;
  // A row with fewer candidates than others goes on with boxes that are none, or do not exist.
  const Dim last = given.scores.size(2) - 1;
  const Array known = minimum(place, last);
  const Array scores = take_along_axis(given.scores, known, -1);
  const Array chosen =
      kept_among(call, given, gather_nd(given.boxes, expand_dims(known, {-1}), 1),
                 where((place <= last) & given.qualifies(scores), ranks_of(scores), kSettled));
  Arrays kept = select(flat(chosen >= 0));
  kept.insert(kept.end(), {chosen, known});
  return hand_on(kept);
}

Array list_detections(const Call& call) {
  const Array positions = selected(call);
  Arrays columns = coordinates(positions, work(call, 2).shape());
  columns.back() = cast(take(flat(work(call, 2)), positions, 0), DType::i64);
  columns.back() = cast(gather_nd(work(call, 3), stack(columns, 1)), DType::i64);
  return stack(columns, 1);
}

}  // namespace

Operators selection_operators() {
  return {
      in_parts("Compress", {find_kept, take_kept}),
      in_parts("NonMaxSuppression", {find_blocks, find_candidates, suppress, list_detections}),
      in_parts("NonZero", {find_nonzero, list_nonzero}),
      in_parts("Unique", {find_runs, list_runs}),
  };
}

}  // namespace treadle::onnx
