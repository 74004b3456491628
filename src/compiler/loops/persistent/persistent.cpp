#include "compiler/loops/persistent/persistent.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/loops/loop_kernel.h"
#include "compiler/loops/persistent/plan.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"
#include "ops/ops.h"

namespace treadle::loops {
namespace {

using ops::Array;
using persistent::Cell;
using persistent::Plan;

struct PersistentKernel final : LoopKernel {
  PersistentKernel(Cell found, const Plan& chosen) : cell(std::move(found)), plan(chosen) {}

  std::vector<EmittedKernel> emit(const Emission& emission, int group,
                                  DType index_type) const override {
    persistent::Writer writer(cell, emission, group, index_type);
    return writer.target.is_gpu() ? emit_threads(writer, plan) : emit_vectors(writer, plan);
  }

  Cell cell;
  Plan plan;
};

/// A plan is right for any batch, but quick only near its own. So guards sort a symbolic one into
/// a few classes, and this gives the largest in the example's.
std::int64_t typical_rows(const Dim& rows, Guards& guards) {
  if (const auto known = rows.constant()) return *known;
  for (const int limit : {1, 4, 8, 16, 64}) {
    if (guards.less(rows, limit + 1)) return limit;
  }
  return std::max<std::int64_t>(guards.example(rows), 256);
}

/// The type in which the weights of `dot` are kept.
DType weight_type(const Loop& loop, ValueId dot, const PassContext& context) {
  return context.factor_type(loop.body[dot].type.dtype);
}

/// As [matrix, depth, unit].
Array columns_of(const Loop& loop, const Cell& cell, const Cell::Weights& weights) {
  const Node& node = loop.body[weights.dot];
  const auto [batch, summed] = *node.as<prim::Dot>();
  const int side = 1 - persistent::varying_side(loop, node);
  Array all = std::ranges::find(loop.constants, node.operands[side], &Loop::Port::inner)->outer;
  const Shape shape = all.shape();
  const std::span<const Dim> own = std::span(shape).subspan(batch);
  const Dim matrices = product(std::span(shape).first(batch));
  const Dim depth = product(side == 0 ? own.last(summed) : own.first(summed));
  const Dim width = product(own) / depth;
  all = side == 0 ? ops::swap_axes(ops::reshape(all, {matrices, width, depth}), 1, 2)
                  : ops::reshape(all, {matrices, depth, width});
  const Dim& column = weights.column;
  const std::int64_t stride = (column - column.offset()).divisor();
  if (stride > 0 && column == column.offset() + stride * cell.symbols.unit &&
      column.offset() >= 0 && column.range().max < width.value()) {
    return ops::slice(all, 2, column.offset(), cell.units, stride);
  }
  // A unit whose column does not exist may take any, as its sum is masked.
  Shape columns;
  for (std::int64_t unit = 0; unit < cell.units; ++unit) {
    const Dim own = column.substitute([&](const Dim::Atom&) { return Dim(unit); });
    columns.emplace_back(std::clamp<std::int64_t>(own.value(), 0, width.value() - 1));
  }
  return ops::take(all, ops::from_sizes(*loop.outer, columns), 2);
}

/// A board's weights, in the order in which the kernel reads them. If they are constants of the
/// model, this is done once, when it is loaded.
Array pack(const Loop& loop, const Cell& cell, const Cell::Board& board, const Plan& plan,
           const PassContext& context) {
  ops::Arrays sums;
  for (const Cell::Weights& weights : board.weights) {
    sums.push_back(columns_of(loop, cell, weights));
  }
  const auto grow = [](const Array& x, int axis, const Dim& size) {
    return ops::pad(x, axis, 0, size - x.size(axis));
  };
  const Dim pieces = std::ssize(board.pieces);
  Array all = grow(grow(ops::stack(sums, 2), 3, plan.units), 1, pieces * cell.units);
  all = grow(ops::split_axis(all, 1, {pieces, cell.units}), 2, plan.units);
  all = grow(ops::merge_axes(all, 1, 3), 1, plan.depth(board));
  if (context.target.is_gpu()) {
    all = ops::split_axis(all, 1, {plan.depth(board) / plan.depth_step, plan.depth_step});
    all = ops::move_axis(all, 2, 4);
  } else {
    const int block = plan.vectors * plan.lanes;
    all = ops::move_axis(ops::split_axis(all, 3, {plan.units / block, block}), 3, 1);
  }
  return ops::apply(prim::Stored{},
                    {ops::cast(all, weight_type(loop, board.weights[0].dot, context))});
}

/// About how long a GPU takes for a step if the body is replayed, with products on all its cores.
double replayed_microseconds(const persistent::Demand& demand, const Target& target) {
  double weights = 0;
  for (const Cell::Board& board : demand.cell.boards) {
    weights +=
        static_cast<double>(board.depth(demand.cell.units) * demand.cell.units * board.sums());
  }
  const bool has_units = demand.weight_bytes == 2 && target.matrix != Target::Matrix::none;
  const double rate = (has_units ? 0.4e6 : 0.1e6) * target.cores;
  return 1.5 + 3.5 * demand.cell.last_level + weights * static_cast<double>(demand.rows) / rate +
         weights * demand.weight_bytes / (20e3 * target.cores);
}

std::string describe(const Cell& cell, const Plan& plan, const Target& target) {
  const std::string team = plan.parts == 1
                               ? std::string(target.is_gpu() ? "one workgroup" : "one core")
                               : cat(plan.clustered ? "a cluster of " : "", plan.parts, " cores");
  const std::string each =
      plan.rows == 1 ? " for each row" : cat(" for every ", plan.rows, " rows");
  return cat("its products have constant weights, and its ", cell.units, " units stay on ", team,
             cell.rows == 1 ? "" : each, ", with ", cell.last_level,
             cell.last_level == 1 ? " exchange" : " exchanges", " a step");
}

}  // namespace

std::optional<ops::Arrays> make_persistent(const Loop& loop, const PassContext& context,
                                           std::string& obstacle) {
  const Target& target = context.target;
  std::shared_ptr<PersistentKernel> best;
  for (Cell& cell : persistent::find_cells(loop, obstacle)) {
    const auto first =
        std::ranges::find_if(cell.boards, [](const auto& b) { return !b.weights.empty(); });
    if (first == cell.boards.end()) continue;
    const persistent::Demand demand{cell, typical_rows(cell.rows, loop.outer->guards()),
                                    byte_width(weight_type(loop, first->weights[0].dot, context))};
    const auto plan = target.is_gpu() ? plan_threads(demand, target) : plan_vectors(demand, target);
    if (!plan) {
      obstacle = "its products are beyond the limits of one kernel on this device";
    } else if (target.is_gpu() && plan->microseconds > replayed_microseconds(demand, target)) {
      obstacle = "its products are large enough to fill the device at each step";
    } else if (!best || plan->microseconds < best->plan.microseconds) {
      best = std::make_shared<PersistentKernel>(std::move(cell), *plan);
    }
  }
  if (!best) return std::nullopt;
  best->form = "persistent";
  best->reason = describe(best->cell, best->plan, target);

  ops::Arrays operands;
  for (const Loop::Carry& carry : loop.carries) operands.push_back(carry.first);
  for (const Loop::Port& port : loop.constants) operands.push_back(port.outer);
  // Work that was fused into the loads of a sequence would lie on every step's critical path.
  for (const Loop::Port& port : loop.sequences) {
    const Node& source = (*loop.outer)[viewed(*loop.outer, port.outer.id())];
    const bool in_memory = source.operands.empty() || source.is<prim::Result, prim::Stored>();
    operands.push_back(in_memory ? port.outer : ops::apply(prim::Stored{}, {port.outer}));
  }
  for (const Cell::Board& board : best->cell.boards) {
    if (!board.weights.empty())
      operands.push_back(pack(loop, best->cell, board, best->plan, context));
  }
  return ops::apply_all(*loop.outer, prim::Stepped{best, result_types(loop.to_scan().first)},
                        operands);
}

}  // namespace treadle::loops
