#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"

namespace treadle {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

/// The length of the chunks that `axis` is cut into, or 0 to leave it whole.
std::int64_t choose_chunk(const Array& x, int axis, const Target& target) {
  Guards& guards = x.guards();
  const Shape shape = x.shape();
  const bool last = product(std::span(shape).subspan(axis + 1)) == 1;
  const std::int64_t lines = guards.example(x.count()) / guards.example(x.size(axis));
  // A subgroup takes a line that lies along memory, and a thread a few that lie across it.
  const std::int64_t enough =
      target.is_gpu() ? target.cores * (last ? 8 : 1024) : target.cores * (last ? 1 : 16);
  const std::int64_t wanted = !target.is_gpu() ? 4096 : last ? 1024 : 32;
  if (lines >= enough || !guards.less(wanted * (target.is_gpu() ? 4 : 16), x.size(axis))) return 0;
  // A length that divides the axis spares padding it, and a copy to crop the result.
  for (std::int64_t size = wanted; x.size(axis).is_constant() && size > wanted / 4; --size) {
    if (x.size(axis).value() % size == 0) return size;
  }
  return wanted;
}

Array in_steps(Fn fn, const Array& x, int axis, const Target& target) {
  const std::int64_t chunk = choose_chunk(x, axis, target);
  if (chunk == 0) return ops::apply(prim::Cumulative{fn, axis}, {x});
  const Array identity = constant(x.graph(), Scalar::identity(fn, compute_type(x.dtype())));
  const Dim length = x.size(axis);
  const Dim count = ceil_div(length, chunk);
  const Array chunks =
      split_axis(pad(widen(x), axis, 0, count * chunk - length, identity), axis, {count, chunk});
  const Array totals = ops::apply(prim::Reduce{fn, {axis + 1}}, {chunks});
  const Array before = pad(in_steps(fn, totals, axis, target), axis, 1, -1, identity);
  const Array whole = map(fn, {before, ops::apply(prim::Cumulative{fn, axis + 1}, {chunks})});
  return slice(merge_axes(cast(whole, x.dtype()), axis, axis + 2), axis, 0, length);
}

}  // namespace

Graph split_cumulatives(const Graph& graph, const PassContext& context) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const auto* cumulative = graph[old].as<prim::Cumulative>();
    if (cumulative == nullptr) return out.add(graph[old].primitive, std::move(operands));
    return in_steps(cumulative->fn, {out, operands[0]}, cumulative->axis, context.target).id();
  });
}

}  // namespace treadle
