#include <algorithm>

#include "compiler/control.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"
#include "ops/ops.h"

namespace treadle {
namespace {

/// Makes the outcome of a While's test its first carry, an i32. The body then tests the carries
/// that it has just computed, often in the same kernel.
void carry_predicate(Graph& out, Control& loop, std::vector<ValueId>& operands) {
  const Subgraph condition = loop.bodies[0];
  const Subgraph body = loop.bodies[1];
  const auto test = [&](Graph& graph, std::span<const ValueId> arguments) {
    return graph.add(prim::Cast{DType::i32}, inline_graph(graph, *condition, arguments));
  };
  const ValueId first = test(out, operands);
  operands.insert(operands.begin() + loop.constants, first);

  Graph step(out.shared_guards());
  for (const TensorType& type : out.types(operands)) step.add_input(type);
  Graph reader = with_inputs_of(step);
  reader.add_output(reader.add(prim::Cast{DType::boolean}, {reader.inputs()[loop.constants]}));

  std::vector<ValueId> arguments = step.inputs();
  arguments.erase(arguments.begin() + loop.constants);
  const std::vector<ValueId> next = inline_graph(step, *body, arguments);
  std::ranges::copy(next, arguments.begin() + loop.constants);
  step.add_output(test(step, arguments));
  for (const ValueId carry : next) step.add_output(carry);
  loop.bodies = {std::make_shared<Graph>(std::move(reader)),
                 std::make_shared<Graph>(std::move(step))};
  ++loop.carries;
}

/// Whether a step is so cheap and so harmless that running it once too often does not matter.
bool may_overrun(const Graph& step, std::int64_t most_elements) {
  const std::vector<bool> live = find_live(step);
  std::int64_t elements = 0;
  for (ValueId value = 0; value < step.size(); ++value) {
    const Node& node = step[value];
    if (!live[value] || node.operands.empty() || is_view(node)) continue;
    if (node.is<prim::Gather, prim::Scatter>() || has_results(node.primitive)) return false;
    const ValueId largest = node.is<prim::Reduce, prim::Dot>() ? node.operands.back() : value;
    const std::int64_t count = product(step[largest].type.shape).range().max;
    if (count > most_elements - elements) return false;
    elements += count;
  }
  return step.effects().empty();
}

/// Lets one kernel take many steps of a tiny While for each time that the host reads the predicate.
/// Those after the predicate has failed leave the carries as they are.
void batch_steps(Control& loop, const PassContext& context) {
  const bool gpu = context.target.is_gpu();
  const Graph& step = *loop.bodies[1];
  if (!may_overrun(step, gpu ? 256 : 32)) return;
  const std::vector<TensorType> types = step.types(step.inputs());
  const Subgraph masked = ops::trace(step, types, [&](Graph& graph, const ops::Arrays& in) {
    ops::Arrays next = ops::call(graph, step, in);
    const ops::Array goes_on = cast(in[loop.constants], DType::boolean);
    for (int i = 0; i < loop.carries; ++i)
      next[i] = where(goes_on, next[i], in[loop.constants + i]);
    return next;
  });
  const Subgraph batch = ops::trace(step, types, [&](Graph& graph, ops::Arrays in) {
    in[loop.constants] = ops::full(graph, types[loop.constants], 1);
    return ops::apply_all(graph, prim::Scan{masked, gpu ? 64 : 16, loop.constants, loop.carries},
                          in);
  });
  Graph planned = plan_loops(prune_control(simplify(*batch, context), context), context);
  const std::vector<bool> live = find_live(planned);
  for (ValueId value = 0; value < planned.size(); ++value) {
    if (live[value] && planned[value].is<prim::Scan>()) return;
  }
  loop.bodies[1] = std::make_shared<Graph>(std::move(planned));
}

}  // namespace

Graph carry_predicates(const Graph& graph, const PassContext& context) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    if (const auto* result = node.as<prim::Result>();
        result && out[operands[0]].is<prim::While>()) {
      return out.add(prim::Result{result->number + 1, result->type}, std::move(operands));
    }
    if (!node.is<prim::While>()) return out.add(node.primitive, std::move(operands));
    Control loop = Control::of(node.primitive).value();
    carry_predicate(out, loop, operands);
    batch_steps(loop, context);
    return out.add(loop.applied_to(node.primitive), std::move(operands));
  });
}

}  // namespace treadle
