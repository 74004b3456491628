// A sequence is cut into chunks, which one scan steps through side by side. The chunks' totals are
// scanned in the same way, and each is then combined into the next chunk. So the work is twice the
// sequential, and the size of the code grows only with the logarithm of the length. An affine
// operator gets a plain scan instead, which the compiler runs parallel in time with fewer passes.

#include "array/functions.h"
#include "base/error.h"
#include "ops/indexing.h"
#include "ops/views.h"
#include "transforms/support.h"
#include "treadle/flat/control.h"

namespace treadle::flat {

using namespace array;

namespace {

constexpr std::int64_t kChunk = 64;

using View = std::function<ops::Array(const ops::Array&)>;

Arrays each(const Arrays& arrays, const View& view) {
  Arrays viewed;
  for (const Array& x : arrays) {
    viewed.push_back(operation("associative_scan",
                               [&] { return array_like(view(value_of(x).data), x.type()); }));
  }
  return viewed;
}

Arrays concatenated(const Arrays& first, const Arrays& second) {
  auto next = second.begin();
  return each(
      first, [&](const ops::Array& x) { return ops::concatenate({x, value_of(*next++).data}, 0); });
}

Arrays tail(const Arrays& arrays) {
  return each(arrays, [](const ops::Array& x) { return ops::slice(x, 0, 1, x.size(0) - 1); });
}

Arrays head(const Arrays& arrays, const Dim& length) {
  return each(arrays, [&](const ops::Array& x) { return ops::slice(x, 0, 0, length); });
}

/// Runs along the first axis of [steps, lanes, ...], with all lanes at once.
Arrays step_through(const Operator& combine, const Arrays& elements) {
  const auto step = [&](const Arrays& earlier, const Arrays& later) {
    const Arrays next = combine(earlier, later);
    return Step{next, next};
  };
  const Arrays first = each(elements, [](const ops::Array& x) { return ops::pick(x, 0, 0); });
  return concatenated(head(elements, 1), scan(step, first, tail(elements)).outputs);
}

/// The same along the first axis of [steps, ...].
Arrays in_order(const Operator& combine, const Arrays& elements) {
  if (elements[0].size(0) < 2) return elements;
  const Arrays lane = each(elements, [](const ops::Array& x) { return ops::expand_dims(x, {1}); });
  return each(step_through(combine, lane),
              [](const ops::Array& x) { return ops::squeeze(x, {1}); });
}

/// Whether the operator's results are element-wise affine functions of its earlier operands.
bool is_affine(const Operator& combine, const Arrays& elements) {
  const std::size_t count = elements.size();
  const ArrayTypes types = argument_types(head(elements, 1));
  const auto f = [&](const Arrays& both) {
    return combine(transforms::part(both, 0, count), transforms::from(both, count));
  };
  const Subgraph traced =
      trace_types("associative_scan", f, transforms::joined(types, types)).graph;
  const Graph& graph = *traced;
  std::vector<bool> follows(graph.size());
  for (std::size_t i = 0; i < count; ++i) follows[graph.inputs()[i]] = true;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const auto following =
        std::ranges::count_if(node.operands, [&](ValueId x) { return follows[x]; });
    if (following == 0) continue;
    follows[value] =
        node.is(Fn::add) || node.is(Fn::sub) || node.is(Fn::neg) ||
        (node.is(Fn::mul) && following == 1) ||
        (node.is(Fn::select) && !follows[node.operands[0]]) ||
        node.is<prim::Reshape, prim::Broadcast, prim::Transpose, prim::Slice, prim::Concat>();
    if (!follows[value]) return false;
  }
  return true;
}

/// Runs along the first axis.
Arrays in_chunks(const Operator& combine, const Arrays& elements) {
  const Size length = elements[0].size(0);
  if (length <= 2 * kChunk) return in_order(combine, elements);

  const Dim chunks = ceil_div(to_dim(length), kChunk);
  const Arrays local = step_through(
      combine, each(elements, [&](const ops::Array& x) {
        // Copies of the last element are ones that the operator is sure to take.
        const ops::Array whole = ops::pad(x, 0, 0, chunks * kChunk - x.size(0), ops::Border::edge);
        return ops::swap_axes(ops::split_axis(whole, 0, {chunks, kChunk}), 0, 1);
      }));
  const Arrays by_chunk = each(local, [](const ops::Array& x) { return ops::swap_axes(x, 0, 1); });
  const Arrays totals = each(head(by_chunk, chunks - 1),
                             [](const ops::Array& x) { return ops::pick(x, 1, kChunk - 1); });
  const Arrays before = each(in_chunks(combine, totals),
                             [](const ops::Array& x) { return ops::repeat(x, 0, kChunk); });
  const auto merged = [](const ops::Array& x) { return ops::merge_axes(x, 0, 2); };
  const Dim rest = to_dim(length) - kChunk;
  return concatenated(each(head(by_chunk, 1), merged),
                      combine(head(before, rest), head(each(tail(by_chunk), merged), rest)));
}

}  // namespace

Arrays associative_scan(const Operator& combine, const Arrays& elements, bool reverse, int axis) {
  if (elements.empty()) return {};
  const int along = ops::normalize_axis(axis, elements[0].rank());
  for (const Array& x : elements) {
    if (x.rank() <= along || x.size(along) != elements[0].size(along)) {
      fail(ErrorKind::argument, "associative_scan needs arrays of one length along axis ", along,
           ", but got ", elements[0].type(), " and ", x.type());
    }
  }
  const auto to_front = [&](const ops::Array& x) { return ops::move_axis(x, along, 0); };
  const auto from_front = [&](const ops::Array& x) { return ops::move_axis(x, 0, along); };
  const auto ordered = [&](const ops::Array& x) { return reverse ? ops::flip(x, 0) : x; };
  const auto in_front = [&](const Arrays& earlier, const Arrays& later) {
    const Arrays given = each(later, from_front);
    Arrays results = combine(each(earlier, from_front), given);
    bool fits = results.size() == given.size();
    for (std::size_t i = 0; fits && i < given.size(); ++i) {
      fits = same_type(results[i].type(), given[i].type());
    }
    if (!fits) {
      fail(ErrorKind::argument, "the operator of associative_scan must give the types that it ",
           "takes, but it turns ", argument_types(given), " into ", argument_types(results));
    }
    return each(results, to_front);
  };
  const auto whole = [&](const Arrays& inputs) {
    const Arrays given = each(each(inputs, to_front), ordered);
    const bool plain = given[0].size(0) <= 2 * kChunk || is_affine(in_front, given);
    return each(each((plain ? in_order : in_chunks)(in_front, given), ordered), from_front);
  };
  // As one function, it is also one program outside `jit`.
  return call_traced("associative_scan", trace_values("associative_scan", whole, elements),
                     elements);
}

}  // namespace treadle::flat
