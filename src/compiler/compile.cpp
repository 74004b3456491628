#include "compiler/compile.h"

#include <array>

#include "compiler/alternate.h"
#include "compiler/assemble.h"
#include "compiler/rewrite.h"
#include "compiler/weights.h"

namespace treadle {
namespace {

constexpr std::array kPasses{use_winograd,   simplify,      sink_scales,    merge_projections,
                             keep_axes,      key_sorts,     split_fouriers, split_reductions,
                             align_channels, use_libraries, pack_factors,   simplify};

Program lower(Hoisted hoisted, const PassContext& context) {
  const Graph& graph = hoisted.graph;
  const auto first_weight = static_cast<int>(graph.inputs().size() - hoisted.weights.size());
  std::vector<bool> weights(graph.size());
  std::vector<bool> packed(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (const auto* input = node.as<prim::Input>(); input && input->number >= first_weight) {
      weights[value] = true;
      packed[value] = hoisted.weights[input->number - first_weight].packed;
    } else if (is_view(node) || is_widening(graph, node)) {
      packed[value] = packed[node.operands[0]];
    }
  }

  const Layouts layouts(graph);
  Fusion fusion = form_groups(graph, context);
  choose_stored(fusion, graph, layouts, packed, context);
  Program program = assemble({graph, fusion, layouts, context, weights, packed}, first_weight);

  // Weights are prepared by the same compiler, at full precision.
  const CompileOptions exact;
  for (HoistedWeight& weight : hoisted.weights) {
    program.weights.push_back({std::move(weight.key), std::move(weight.sources)});
    if (weight.recipe) {
      program.weights.back().recipe = std::make_shared<Program>(
          lower({std::move(*weight.recipe), {}}, {context.target, exact}));
    }
  }
  return program;
}

}  // namespace

Program compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  const PassContext context{target, options};
  Graph current = graph;
  for (const Pass pass : kPasses) current = pass(current, context);
  Program program = lower(hoist_weights(current), context);
  if (target.is_gpu()) alternate_directions(program);
  return program;
}

}  // namespace treadle
