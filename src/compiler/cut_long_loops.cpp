#include <algorithm>
#include <limits>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"
#include "ops/ops.h"

namespace treadle {
namespace {

using ops::Arrays;

/// A piece of a loop takes about this many cycles of every core.
constexpr double kCyclesInPiece = 1 << 27;
/// A loop of heavier steps is replayed, and can be interrupted as it is, unless it is element-wise.
constexpr std::int64_t kFewestSteps = 64;

/// Roughly, for one step.
double cycles_of(const Graph& body, const Target& target) {
  const auto count = [&](std::span<const Dim> shape) {
    return static_cast<double>(body.guards().example(product(shape)));
  };
  const double lanes = target.cores * (target.is_gpu() ? 128 : target.vector_bytes / 4);
  const double least = target.is_gpu() ? 8 : 2;  // Each operation waits for the one before.
  const std::vector<bool> live = find_live(body);
  double cycles = least;
  for (ValueId value = 0; value < body.size(); ++value) {
    const Node& node = body[value];
    if (!live[value] || node.operands.empty() || is_view(node) || node.is<prim::Result>()) continue;
    if (const auto* scan = node.as<prim::Scan>()) {
      cycles += count({&scan->length, 1}) * cycles_of(*scan->body, target);
      continue;
    }
    if (has_results(node.primitive)) return std::numeric_limits<double>::infinity();
    const Shape& last = body[node.operands.back()].type.shape;
    double elements = count(node.is<prim::Reduce>() ? last : node.type.shape);
    if (const auto* dot = node.as<prim::Dot>()) {
      elements *= count(std::span(last).subspan(dot->batch, dot->depth));
    }
    const auto* map = node.as<prim::Map>();
    const double operations = map != nullptr && is_transcendental(map->fn) ? 64 : 1;
    cycles += operations * std::max(least, elements / lanes);
  }
  return cycles;
}

bool is_elementwise(const Graph& body) {
  for (ValueId value = 0; value < body.size(); ++value) {
    if (is_anchor(body[value]) || body[value].is<prim::Gather>()) return false;
  }
  return true;
}

/// `steps` of the scan, from step `first` on. Each of its sequences is the step's number.
ValueId add_piece(prim::Scan scan, const Arrays& given, const ops::Array& first, const Dim& steps) {
  const Graph& body = *scan.body;
  const int passed = scan.constants + scan.carries;
  std::vector<TensorType> types = body.types(std::span(body.inputs()).first(passed));
  types.push_back(first.type());
  scan.body = ops::trace(body, types, [&](Graph& graph, Arrays in) {
    const ops::Array number = in.back();
    in.resize(body.inputs().size(), number);
    Arrays next = ops::call(graph, body, in);
    next.push_back(number + 1);
    return next;
  });
  scan.length = steps;
  ++scan.carries;
  std::vector<ValueId> operands;
  for (int i = 0; i < passed; ++i) operands.push_back(given[i].id());
  operands.push_back(first.id());
  return first.graph().add(std::move(scan), std::move(operands));
}

/// A While of whole pieces, and then a scan of the rest, whose first results are those of `scan`.
ValueId cut(Graph& out, const prim::Scan& scan, Arrays state, std::int64_t piece) {
  state.push_back(ops::constant(out, Scalar{DType::i64, 0}));
  const std::vector<TensorType> types = ops::types_of(state);
  const Dim rest = scan.length % piece;
  const Subgraph goes_on = ops::trace(
      out, types, [&](Graph&, const Arrays& in) { return Arrays{in.back() < scan.length - rest}; });
  const Subgraph step = ops::trace(out, types, [&](Graph& graph, const Arrays& in) {
    const ValueId inner = add_piece(scan, in, in.back(), piece);
    Arrays next;
    for (int i = 0; i <= scan.carries; ++i) {
      next.emplace_back(graph, graph.add(prim::Result{i, types[scan.constants + i]}, {inner}));
    }
    return next;
  });
  const Arrays after = ops::apply_all(out, prim::While{goes_on, step, scan.constants}, state);
  std::ranges::copy(after, state.begin() + scan.constants);
  return add_piece(scan, state, state.back(), rest);
}

/// The steps in each piece of a scan that should be cut, or else 0.
std::int64_t choose_piece(const Graph& graph, const Node& node, const Target& target) {
  const auto* scan = node.as<prim::Scan>();
  if (scan == nullptr || scan->reverse || !scan->reason.empty() ||
      std::ssize(scan->body->outputs()) > scan->carries ||
      scan->length.range().max <= 2 * kFewestSteps) {
    return 0;
  }
  const auto counts = [&](ValueId sequence) { return graph[sequence].is<prim::Iota>(); };
  if (!std::ranges::all_of(std::span(node.operands).subspan(scan->constants + scan->carries),
                           counts)) {
    return 0;
  }
  auto piece = static_cast<std::int64_t>(kCyclesInPiece / cycles_of(*scan->body, target));
  if (is_elementwise(*scan->body)) piece = std::max(piece, kFewestSteps);
  return piece >= kFewestSteps && graph.guards().less(2 * piece, scan->length) ? piece : 0;
}

}  // namespace

Graph cut_long_loops(const Graph& graph, const PassContext& context) {
  std::vector<std::int64_t> pieces(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    pieces[value] = choose_piece(graph, graph[value], context.target);
  }
  if (std::ranges::count(pieces, 0) == graph.size()) return graph;
  const Graph cuts = rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    if (pieces[old] == 0) return out.add(graph[old].primitive, std::move(operands));
    const prim::Scan& scan = *graph[old].as<prim::Scan>();
    Arrays state;
    for (int i = 0; i < scan.constants + scan.carries; ++i) state.emplace_back(out, operands[i]);
    return cut(out, scan, std::move(state), pieces[old]);
  });
  return prune_control(simplify(cuts, context), context);
}

}  // namespace treadle
