// Operators whose results have a size that their data decides. Each goes in parts. The first moves
// what it selects to the front and counts it, and the next has that count as a dimension.

#include <limits>

#include "onnx/importer.h"
#include "onnx/operators.h"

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

Values find_candidates(const Call& call) {
  const Detections given(call, 0);
  return hand_on(select(given.qualifies(given.scores)));
}

/// The low and the high edges of boxes along the first axis of the image, then along the second.
Arrays edges_of(const Array& boxes, bool centred) {
  Arrays edges;
  for (const int side : {0, 1}) {
    const Array a = pick(boxes, -1, side);
    const Array b = pick(boxes, -1, side + 2);
    edges.push_back(centred ? a - b / 2 : minimum(a, b));
    edges.push_back(centred ? a + b / 2 : maximum(a, b));
  }
  return edges;
}

/// One trip, for all classes at once: keeps the best box that is left, and drops those that it
/// overlaps. It takes the edges, the two limits, and then what is left, what is kept and the trip.
Arrays keep_best(Graph& graph, const Arrays& in) {
  const Array& left = in[6];
  const Dim count = left.size(-1);
  const Array positions = positions_in(left);
  const Array best = min(where(left, positions, count - 1), {-1}, kKeepDims);
  Arrays own;
  for (int edge = 0; edge < 4; ++edge) own.push_back(take_along_axis(in[edge], best, -1));
  const auto shared = [&](int low) {
    return minimum(in[low + 1], own[low + 1]) - maximum(in[low], own[low]);
  };
  const auto area = [](const Arrays& box) { return (box[1] - box[0]) * (box[3] - box[2]); };
  const Array both = shared(0) * shared(2);
  const Array overlaps =
      (shared(0) > 0) & (shared(2) > 0) & (both / (area(in) + area(own) - both) > in[4]);
  const Array is_best = equal(positions, best);
  const Array trips = in[8] + Operand(1).in(graph, DType::i64);
  return {left & ~is_best & ~overlaps & (trips < in[5]), in[7] | (left & is_best), trips};
}

Values suppress(const Call& call) {
  Graph& graph = call.graph();
  const Detections given(call, 1);
  const Array found = selected(call);
  if (found.count() == 0) return hand_on({from_sizes(graph, {0}), flat(found), found});
  const Array ranked = take_along_axis(
      found, argsort(take_along_axis(given.scores, found, -1), -1, /*descending=*/true), -1);
  const Array boxes = gather_nd(given.boxes, expand_dims(ranked, {-1}), 1);
  const Array left = given.qualifies(take_along_axis(given.scores, ranked, -1));

  Arrays operands = edges_of(boxes, call.flag("center_point_box"));
  operands.insert(operands.end(), {given.overlap, given.limit, left, full(graph, left.type(), 0),
                                   Operand(0).in(graph, DType::i64)});
  const auto any_left = [](Graph& /*graph*/, const Arrays& in) {
    return Arrays{max(in[6], {0, 1, 2})};
  };
  const prim::While loop{trace(graph, types_of(operands), any_left),
                         trace(graph, types_of(operands), keep_best), 6};
  Arrays kept = select(flat(apply_all(graph, loop, operands)[1]));
  kept.push_back(ranked);
  return hand_on(kept);
}

Array list_detections(const Call& call) {
  const Array positions = selected(call);
  Arrays columns = coordinates(positions, work(call, 2).shape());
  columns.back() = cast(take(flat(work(call, 2)), positions, 0), DType::i64);
  return stack(columns, 1);
}

}  // namespace

Operators selection_operators() {
  return {
      in_parts("Compress", {find_kept, take_kept}),
      in_parts("NonMaxSuppression", {find_candidates, suppress, list_detections}),
      in_parts("NonZero", {find_nonzero, list_nonzero}),
      in_parts("Unique", {find_runs, list_runs}),
  };
}

}  // namespace treadle::onnx
