#include <cmath>

#include "ops/ops.h"
#include "transforms/support.h"

namespace treadle::transforms {
namespace {

/// About the square root of `length`. A symbolic length gets a power of two, which serves all
/// lengths up to eight times as long or short.
std::int64_t chunk_for(const Dim& length, Guards& guards) {
  const double root = std::sqrt(static_cast<double>(guards.example(length)));
  if (length.is_constant()) return std::llround(root);
  const std::int64_t chunk = std::int64_t{1} << std::lround(std::log2(root));
  guards.less(length, 8 * chunk * chunk);
  guards.less(chunk * chunk / 8, length);
  return chunk;
}

/// `scan` over `length` steps, under a checkpoint.
Arrays run_chunk(Graph& graph, prim::Scan scan, const Dim& length, const Arrays& operands) {
  scan.length = length;
  const auto run = [&](Graph& inner, const Arrays& in) { return ops::apply_all(inner, scan, in); };
  return checkpoint(graph, ops::trace(graph, types_of(operands), run), operands);
}

}  // namespace

Arrays checkpoint(Graph& graph, Subgraph f, const Arrays& operands) {
  static const auto kRules = std::make_shared<const CallRules>(CallRules{.recompute = true});
  return ops::apply_all(graph, prim::Call{"checkpoint", std::move(f), kRules}, operands);
}

// A scan over whole chunks, and then the steps that are left over.
Arrays checkpointed_scan(Graph& graph, const prim::Scan& scan, const Arrays& operands) {
  Guards& guards = graph.guards();
  if (guards.less(scan.length, 4)) return ops::apply_all(graph, scan, operands);
  const std::int64_t chunk = chunk_for(scan.length, guards);
  const Dim chunks = scan.length / chunk;
  const Dim rest = scan.length % chunk;
  const int sequences = scan.constants + scan.carries;

  Arrays whole = operands;
  Types types = types_of(operands);
  for (int i = sequences; i < std::ssize(operands); ++i) {
    whole[i] = split_axis(slice(operands[i], 0, scan.reverse ? rest : 0, chunks * chunk), 0,
                          {chunks, chunk});
    types[i].shape[0] = chunk;
  }
  prim::Scan outer = scan;
  outer.length = chunks;
  outer.body = ops::trace(graph, types, [&](Graph& inner, const Arrays& in) {
    return run_chunk(inner, scan, chunk, in);
  });
  Arrays results = ops::apply_all(graph, outer, whole);
  for (Array& output : std::span(results).subspan(scan.carries)) output = merge_axes(output, 0, 2);
  if (guards.equal(rest, 0)) return results;

  Arrays last = joined(part(operands, 0, scan.constants), part(results, 0, scan.carries));
  for (const Array& sequence : from(operands, sequences)) {
    last.push_back(slice(sequence, 0, scan.reverse ? 0 : chunks * chunk, rest));
  }
  last = run_chunk(graph, scan, rest, last);
  for (int i = scan.carries; i < std::ssize(last); ++i) {
    last[i] =
        concatenate(scan.reverse ? Arrays{last[i], results[i]} : Arrays{results[i], last[i]}, 0);
  }
  return last;
}

}  // namespace treadle::transforms
