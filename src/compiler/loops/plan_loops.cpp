// Chooses the form of each scan.

#include <algorithm>
#include <map>

#include "base/text.h"
#include "compiler/loops/absorb.h"
#include "compiler/loops/chunked.h"
#include "compiler/loops/costs.h"
#include "compiler/loops/counters.h"
#include "compiler/loops/motion.h"
#include "compiler/loops/persistent/persistent.h"
#include "compiler/loops/scalarize.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ops/views.h"

namespace treadle {
namespace loops {
namespace {

using ops::Arrays;

Loop moved(Loop loop, Moving moving, DType wide = DType::f32) {
  hoist_work(loop, moving);
  sink_totals(loop, moving, wide);
  sink_work(loop, moving);
  return loop;
}

/// A loop as one kernel with its state in registers, or as the few of the parallel form.
struct InRegisters {
  /// With more operations than this, a step in one of few lanes had better be shared.
  static constexpr double kMostInOneLane = 400;

  InRegisters(Loop rewritten, const Target& target) : loop(std::move(rewritten)) {
    // A CPU shuffles a few neighbours faster than it works on vectors that are mostly empty.
    constexpr std::int64_t kFewNeighbours = 7;
    if (!target.is_gpu()) scalars = scalarize(loop, kFewNeighbours);
    if (!scalars.loop || is_large()) scalars = scalarize(loop, 1);
    if (!scalars.loop) return;
    affine = find_affine(*scalars.loop);
    if (affine.obstacle.empty()) chunk = choose_chunk(*scalars.loop, affine, target);
    few_lanes = chunk == 0 && has_few_lanes(*scalars.loop, target);
  }

  bool is_large() const { return Effort(*scalars.loop).operations > kMostInOneLane; }

  /// Each output is stored with its steps on the axis where `given` wants them.
  Loop::Slots add(const std::map<ValueId, Given>& given, const Target& target) {
    LaneLoop& kernel = *scalars.loop;
    describe(kernel);
    const std::size_t carries = kernel.results.size() - loop.outputs.size();
    std::vector<int> step_axes(loop.outputs.size());
    for (std::size_t i = 0; i < loop.outputs.size(); ++i) {
      for (const auto& [value, wanted] : given) {
        if (wanted.slot == loop.outputs[i].slot) step_axes[i] = wanted.step_axis;
      }
      LaneLoop::Port& port = kernel.results[carries + i];
      std::rotate(port.roles.begin(), port.roles.begin() + 1,
                  port.roles.begin() + 1 + step_axes[i]);
      Shape& shape = port.type.shape;
      std::rotate(shape.begin(), shape.begin() + 1, shape.begin() + 1 + step_axes[i]);
    }
    const Arrays stored = chunk == 0 ? kernel.add_to(*loop.outer)
                                     : add_chunked(*loop.outer, kernel, affine, chunk, target);
    Arrays results;
    auto next = stored.begin();
    for (const Loop::Carry& carry : loop.carries) {
      results.push_back(carry.slot != Loop::kUnused ? *next++ : carry.first);
    }
    for (const int axis : step_axes) results.push_back(ops::move_axis(*next++, axis, 0));
    return loop.finish(results);
  }

  void describe(LaneLoop& kernel) const {
    const Dim lanes = product(kernel.lanes);
    const std::string across = lanes == 1 ? "one lane" : cat(lanes, " lanes");
    if (chunk != 0) {
      kernel.form = cat("parallel in time, in chunks of ", chunk, " steps");
      kernel.reason = cat("its state is affine, and ", across, " would not fill the device");
      return;
    }
    kernel.form = cat("sequential in one kernel, across ", across);
    kernel.reason =
        affine.obstacle.empty()
            ? "its state is affine, but with so many lanes or so few steps chunks gain nothing"
            : affine.obstacle;
  }

  Loop loop;
  Scalarized scalars;
  Affine affine;
  std::int64_t chunk = 0;
  bool few_lanes = false;
};

InRegisters try_registers(Loop loop, const Target& target) {
  absorb_producers(loop);
  flatten_body(loop);
  hoist_invariants(loop);
  const DType wide = wide_type(DType::f32, target);
  InRegisters best(moved(loop, Moving::heavy, wide), target);
  if (best.scalars.loop && !best.few_lanes) return best;
  InRegisters leaner(moved(loop, best.scalars.loop ? Moving::costly : Moving::products, wide),
                     target);
  return leaner.scalars.loop ? leaner : best;
}

/// Adds the scan in its best form, and notes in `renamed` the values that this gives.
void plan(Loop loop, const Neighbourhood& around, const PassContext& context,
          std::vector<ValueId>& renamed) {
  const Target& target = context.target;
  hoist_invariants(loop);
  replace_counters(loop);
  replace_counted_accesses(loop);

  Loop fused = loop;
  const std::map<ValueId, Given> given =
      absorb_consumers(fused, around, wide_type(DType::f32, target));
  InRegisters registers = try_registers(std::move(fused), target);
  const auto use_registers = [&] {
    const Loop::Slots slots = registers.add(given, target);
    for (const auto& [value, place] : given) {
      const ops::Array& array = *slots[place.slot];
      renamed[value] =
          (place.step_axis == 0 ? array : ops::move_axis(array, 0, place.step_axis)).id();
    }
  };
  const bool fits = registers.scalars.loop.has_value();
  if (fits && !(registers.few_lanes && registers.is_large())) return use_registers();

  loop = moved(std::move(loop), Moving::products);
  std::string obstacle = fits ? "it is too large for one thread" : registers.scalars.obstacle;
  std::optional<ops::Arrays> results = make_persistent(loop, context, obstacle);
  // On a GPU even one slow thread beats launching kernels at each step.
  if (!results && fits && target.is_gpu()) return use_registers();
  if (!results) {
    auto [scan, operands] = loop.to_scan();
    scan.reason = std::move(obstacle);
    results = ops::apply_all(*loop.outer, std::move(scan), operands);
  }
  const Loop::Slots slots = loop.finish(*results);
  for (const ValueId result : around.users[around.scan]) {
    renamed[result] = slots[around.graph[result].as<prim::Result>()->number]->id();
  }
}

bool is_unplanned(const Node& node) {
  return node.is<prim::Scan>() && node.as<prim::Scan>()->reason.empty();
}

bool has_unplanned(const Graph& graph) {
  const std::vector<bool> live = find_live(graph);
  return std::ranges::any_of(axis_range(0, graph.size()), [&](ValueId value) {
    return live[value] && is_unplanned(graph[value]);
  });
}

Graph plan_all(const Graph& graph, const PassContext& context) {
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  std::vector<bool> is_output(graph.size());
  for (const ValueId output : graph.outputs()) is_output[output] = true;
  // What a loop has absorbed is never renamed, and neither is anything between it and the loop.
  constexpr ValueId kAbsorbed = -1;
  std::vector<ValueId> renamed(graph.size(), kAbsorbed);
  for (int number = 0; const ValueId input : graph.inputs()) renamed[input] = number++;
  return rewrite(graph, [&](Graph& out, ValueId value, std::vector<ValueId> operands) {
    const Node& node = graph[value];
    if (renamed[value] != kAbsorbed || std::ranges::count(operands, kAbsorbed) > 0)
      return renamed[value];
    if (!is_unplanned(node)) return renamed[value] = out.add(node.primitive, std::move(operands));
    const auto& scan = *node.as<prim::Scan>();
    std::vector<bool> wanted(scan.body->outputs().size());
    for (const ValueId result : users[value])
      wanted[graph[result].as<prim::Result>()->number] = true;
    Arrays arrays;
    for (const ValueId operand : operands) arrays.emplace_back(out, operand);
    plan(Loop(out, scan, arrays, wanted), {graph, users, is_output, renamed, value}, context,
         renamed);
    return kAbsorbed;
  });
}

}  // namespace
}  // namespace loops

Graph plan_loops(const Graph& graph, const PassContext& context) {
  // A scan that is hoisted out of another waits for the next round.
  Graph current = graph;
  while (loops::has_unplanned(current))
    current = simplify(loops::plan_all(current, context), context);
  return current;
}

}  // namespace treadle
