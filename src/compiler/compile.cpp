#include "compiler/compile.h"
#include "compiler/passes.h"

#include <array>
#include <map>

#include "compiler/alternate.h"
#include "compiler/assemble.h"
#include "compiler/attention.h"
#include "compiler/donations.h"
#include "compiler/narrow_factors.h"
#include "compiler/narrow_groups.h"
#include "compiler/overlap.h"
#include "compiler/quantized/decode_ahead.h"
#include "compiler/quantized/quantized.h"
#include "compiler/recompute.h"
#include "compiler/skip_padding.h"
#include "compiler/weights.h"
#include "compiler/word_factors.h"

namespace treadle {
namespace {

constexpr std::array kPasses{skip_padding,       use_winograd,
                             span_narrow_groups, simplify,
                             prune_control,      cut_long_loops,
                             plan_loops,         carry_predicates,
                             quantize_products,  recompute_late_values,
                             shape_products,     sink_scales,
                             bound_keys,         merge_projections,
                             keep_axes,          split_cumulatives,
                             fix_scattered_sums, key_sorts,
                             split_fouriers,     split_reductions,
                             align_channels,     use_libraries,
                             narrow_factors,     round_to_words,
                             pack_factors,       optimize_bodies,
                             simplify,           decode_ahead,
                             hasten_exchanges};

Program lower(Hoisted hoisted, const PassContext& context) {
  std::vector<Role> roles(hoisted.graph.inputs().size() - hoisted.weights.size());
  const auto first_weight = static_cast<int>(roles.size());
  for (const int input : context.options.donated) roles.at(input).heir = Role::kAny;
  for (const HoistedWeight& weight : hoisted.weights) roles.push_back({true, weight.packed});
  const Lowered lowered(hoisted.graph, roles, context);
  check_donations(lowered, context.options.donated);
  Program program = assemble(lowered, first_weight, context);

  // Weights are prepared by the same compiler, at full precision. Tuned programs share them with
  // others, so no choice applies.
  const CompileOptions exact;
  Target untuned = context.target;
  untuned.choices = nullptr;
  std::map<Subgraph, std::shared_ptr<const Program>> recipes;
  for (HoistedWeight& weight : hoisted.weights) {
    auto& recipe = recipes[weight.recipe];
    if (weight.recipe && !recipe)
      recipe = std::make_shared<Program>(lower({*weight.recipe, {}}, {untuned, exact}));
    program.weights.push_back({std::move(weight.key), std::move(weight.sources), recipe});
  }
  return program;
}

}  // namespace

Graph optimize(const Graph& graph, const PassContext& context) {
  Graph current = graph;
  for (const Pass pass : kPasses) current = pass(current, context);
  return current;
}

Program compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  const PassContext context{target, options};
  Program program = lower(hoist_weights(optimize(graph, context)), context);
  if (target.is_gpu()) alternate_directions(program);
  place_waits(program);
  return program;
}

}  // namespace treadle
