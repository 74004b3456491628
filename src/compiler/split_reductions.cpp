#include <algorithm>

#include "compiler/attention.h"
#include "compiler/layout.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"

namespace treadle {
namespace {

/// The most elements that one step combines into one result.
constexpr std::int64_t kLongest = 1 << 16;
constexpr std::int64_t kChunk = 1 << 12;
constexpr std::int64_t kGpuBand = 64;

/// The rows of a large matrix that its columns are first reduced over, or 0 for all. A GPU gives
/// few columns to a workgroup, so a narrow matrix would leave it idle, and be read in scraps of
/// lines. A CPU streams only a few rows.
std::int64_t band_for(const Guards& guards, const Axes& axes, const Shape& shape,
                      const Target& target) {
  const std::int64_t all = guards.example(product(shape));
  if (axes.empty() || all < 1 << 20 || axes != axis_range(axes[0], axes.back() + 1)) return 0;
  const std::int64_t rows = guards.example(product(std::span(shape).subspan(axes[0], axes.size())));
  const std::int64_t columns = guards.example(product(std::span(shape).subspan(axes.back() + 1)));
  const bool single = axes.size() == 1;
  if (!target.is_gpu())
    return single && rows >= 256 && columns >= 64 && rows * columns >= 1 << 20 ? 16 : 0;
  if (rows < 2048 || columns == 1) return 0;
  if (columns >= 64 && all / rows < std::int64_t{24} * target.cores)
    return guards.example(shape[axes.back()]) >= kGpuBand / 2 ? kGpuBand : 0;
  return single && all / rows < std::int64_t{8} * target.cores ? 256 : 0;
}

ValueId reduce_in_steps(Graph& graph, const prim::Reduce& reduce, ValueId value,
                        const Target& target) {
  const Shape shape = graph[value].type.shape;
  Dim count = 1;
  for (const int axis : reduce.axes) count *= shape[axis];
  const std::int64_t band = band_for(graph.guards(), reduce.axes, shape, target);
  if (band == 0 && !graph.guards().less(kLongest, count)) return graph.add(reduce, {value});

  if (band == 0 && reduce.axes.size() > 1) {
    // The leading axes wait for the second step.
    auto first = reduce.axes.end() - 1;
    for (Dim inner = shape[*first];
         first - 1 != reduce.axes.begin() && graph.guards().example(inner) < kChunk / 8;) {
      inner *= shape[*--first];
    }
    const ValueId partial =
        reduce_in_steps(graph, {reduce.fn, {first, reduce.axes.end()}}, value, target);
    return reduce_in_steps(graph, {reduce.fn, {reduce.axes.begin(), first}}, partial, target);
  }

  const int axis = reduce.axes.back();
  const ValueId identity =
      add_filled(graph, Scalar::identity(reduce.fn, graph[value].type.dtype), {});
  const std::int64_t chunk = band != 0 ? band : kChunk;
  Shape chunked = shape;
  chunked[axis] = ceil_div(shape[axis], chunk);
  Shape partials = chunked;
  chunked.insert(chunked.begin() + axis + 1, chunk);
  // Else the kernel that makes the terms would take in their reshape, and store them anew.
  if (band != 0) value = graph.add(prim::Barrier{}, {value});
  value =
      graph.add(prim::Pad{axis, 0, round_up(shape[axis], chunk) - shape[axis]}, {value, identity});
  value = graph.add(prim::Reshape{chunked}, {value});
  value = graph.add(prim::Reduce{reduce.fn, {axis + 1}}, {value});
  return reduce_in_steps(graph, reduce, graph.add(prim::Reshape{partials}, {value}), target);
}

/// The axis of a large image's rows, if `value` pools all its pixels for a product, as a
/// squeeze-and-excite block does. A CPU's cores would share that by channels, and so each read
/// what the other has just written. They had better pool their own rows first.
std::optional<int> pooled_rows(const Graph& graph, ValueId value, const Layouts& layouts,
                               const std::vector<std::vector<ValueId>>& users) {
  const Node& node = graph[value];
  const Shape& shape = graph[node.operands[0]].type.shape;
  const auto is_reduced = [&](int axis) { return node.type.shape[axis] != shape[axis]; };
  Axes order = layouts.order(node.operands[0]);
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  if (order.size() != 3 || !is_reduced(order[0]) || !is_reduced(order[1]) || is_reduced(order[2]) ||
      graph.guards().example(shape[order[1]]) < 14) {
    return std::nullopt;
  }
  while (users[value].size() == 1 && !graph[value].is<prim::Broadcast, prim::Dot>())
    value = users[value][0];
  return graph[value].is<prim::Dot>() ? std::optional(order[0]) : std::nullopt;
}

/// Whether a CPU would add very many updates to a short vector, on one core.
bool is_crowded(const Graph& graph, const Node& node, const Target& target) {
  const auto* scatter = node.as<prim::Scatter>();
  if (scatter == nullptr || scatter->combine != Fn::add || target.is_gpu() || target.cores == 1)
    return false;
  const Shape& updates = graph[node.operands[1]].type.shape;
  if (scatter->follows != Axes{prim::kIndexed} || updates.size() != 1 ||
      compute_type(node.type.dtype) != node.type.dtype) {
    return false;
  }
  const std::int64_t bins = graph.guards().example(node.type.shape[0]);
  return bins > 0 &&
         graph.guards().example(updates[0]) >= std::max(kLongest, 8 * bins * target.cores);
}

/// Gives each core its own copy of the bins, and a part of the updates.
ValueId add_in_parts(Graph& graph, const std::vector<ValueId>& operands, int parts) {
  const ops::Array data(graph, operands[0]);
  const auto in_parts = [&](ValueId value) {
    const ops::Array whole(graph, value);
    const Dim each = ceil_div(whole.size(0), parts);
    return ops::reshape(ops::pad(whole, 0, 0, each * parts - whole.size(0)), {parts, each});
  };
  // The copies lie apart in memory, and the bins stay the first axis, which an error would name.
  const ops::Array zeros =
      ops::apply(prim::Stored{}, {ops::full(graph, {data.dtype(), {parts, data.size(0)}}, 0)});
  const ops::Array sums =
      ops::apply(prim::Scatter{{prim::kIndexed, 0}, Fn::add},
                 {ops::transpose(zeros, {1, 0}), in_parts(operands[1]), in_parts(operands[2])});
  return (data + ops::sum(sums, {1})).id();
}

}  // namespace

Graph split_reductions(const Graph& graph, const PassContext& context) {
  // Attention splits its own sums.
  std::vector<bool> stays(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!context.options.fuse || !may_end_attention(graph, graph[value])) continue;
    if (const auto softmax = find_softmax(graph, graph[value]))
      stays[softmax->largest] = stays[softmax->total] = true;
  }
  const Layouts layouts(graph);
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  const bool has_own_caches = !context.target.is_gpu() && context.target.cores > 1;
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    if (is_crowded(graph, graph[old], context.target))
      return add_in_parts(out, operands, context.target.cores);
    const auto* reduce = graph[old].as<prim::Reduce>();
    if (reduce == nullptr || stays[old]) return out.add(graph[old].primitive, std::move(operands));
    // Partial results keep the compute type.
    const DType dtype = graph[old].type.dtype;
    if (compute_type(dtype) == dtype) {
      if (const auto rows =
              has_own_caches ? pooled_rows(graph, old, layouts, users) : std::nullopt) {
        prim::Reduce within = *reduce;
        std::erase(within.axes, *rows);
        operands[0] = reduce_in_steps(out, within, operands[0], context.target);
      }
      return reduce_in_steps(out, *reduce, operands[0], context.target);
    }
    const ValueId wide = out.add(prim::Cast{compute_type(dtype)}, {operands[0]});
    const ValueId result = reduce_in_steps(out, *reduce, wide, context.target);
    return out[result].operands[0] == wide ? out.add(*reduce, std::move(operands))
                                           : out.add(prim::Cast{dtype}, {result});
  });
}

}  // namespace treadle
