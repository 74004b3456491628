#include "compiler/abreast.h"

#include <algorithm>

namespace treadle {
namespace {

constexpr int kBlockSide = 128;
constexpr std::int64_t kLeastDepth = 1024;
/// With more, a joint launch would run out of arguments.
constexpr std::size_t kMostAbreast = 8;

/// Of a product without a batch.
kernel::ProductSizes deep_sizes(const Graph& graph, const Group& group) {
  const Node& node = graph[group.anchor];
  const std::span<const Dim> right = graph[node.operands[1]].type.shape;
  const int depth = node.as<prim::Dot>()->depth;
  const auto count = [&](std::span<const Dim> axes) {
    return graph.guards().example(product(axes));
  };
  const std::span<const Dim> left = graph[node.operands[0]].type.shape;
  return {1, count(left.first(left.size() - depth)), count(right.subspan(depth)),
          count(right.first(depth)), node.type.dtype};
}

std::int64_t blocks_in(const kernel::ProductSizes& sizes) {
  return (ceil_div(sizes.rows, kBlockSide) * ceil_div(sizes.columns, kBlockSide)).value();
}

DType factors_of(const Graph& graph, const Group& group, const PassContext& context) {
  return context.factor_type(graph[group.anchor].type.dtype);
}

}  // namespace

bool is_deep_product(const Graph& graph, const Group& group, const PassContext& context) {
  const Node& node = graph[group.anchor];
  const auto* dot = node.as<prim::Dot>();
  if (context.target.matrix == Target::Matrix::none || !context.target.async_copies ||
      !context.options.fuse || dot == nullptr || dot->batch != 0 || group.attention ||
      !graph[node.operands[0]].is<prim::Transpose>()) {
    return false;
  }
  const DType factors = factors_of(graph, group, context);
  const kernel::ProductSizes sizes = deep_sizes(graph, group);
  // Odd rows could not be copied as they are, and would hold up the others.
  const auto suits = [](std::int64_t side) { return side >= kBlockSide && side % 8 == 0; };
  return is_float(factors) && compute_type(factors) != factors && suits(sizes.rows) &&
         suits(sizes.columns) && sizes.depth >= kLeastDepth &&
         2 * blocks_in(sizes) <= context.target.cores;
}

Abreast first_abreast(const Graph& graph, const Fusion& fusion, std::span<const int> groups,
                      const Target& target) {
  Abreast all;
  for (const int number : groups.first(std::min(groups.size(), kMostAbreast))) {
    const Group& group = fusion.groups[number];
    const kernel::ProductSizes sizes = deep_sizes(graph, group);
    const kernel::ProductSizes first = deep_sizes(graph, fusion.groups[groups[0]]);
    const auto follows = [&](ValueId input) {
      return std::ranges::count(groups.first(all.count), fusion.membership[input].group) > 0;
    };
    if (sizes.depth != first.depth || sizes.factors != first.factors ||
        all.blocks + blocks_in(sizes) > target.cores ||
        std::ranges::any_of(group.inputs, follows)) {
      break;
    }
    all = {all.count + 1, all.blocks + blocks_in(sizes)};
  }
  return all;
}

std::optional<kernel::ThreadPlan> plan_abreast(const Graph& graph, const Fusion& fusion, int group,
                                               const PassContext& context) {
  const auto is_deep = [&](int number) {
    return number >= 0 && number < std::ssize(fusion.groups) &&
           is_deep_product(graph, fusion.groups[number], context);
  };
  if (!is_deep(group)) return std::nullopt;
  int first = group;
  int end = group;
  while (is_deep(first - 1)) --first;
  while (is_deep(end)) ++end;
  Abreast all;
  for (; first <= group; first += static_cast<int>(all.count))
    all = first_abreast(graph, fusion, axis_range(first, end), context.target);
  if (!all.fills(context.target)) return std::nullopt;

  // Each of them finds the same plan, since it is that of one product with all their blocks.
  const Group& own = fusion.groups[group];
  const kernel::ProductSizes sizes{1, kBlockSide, kBlockSide * all.blocks,
                                   deep_sizes(graph, own).depth, factors_of(graph, own, context)};
  std::vector<kernel::ThreadPlan> plans = product_plans(sizes, context.target);
  std::erase_if(plans, [](const kernel::ThreadPlan& plan) {
    return plan.rows != kBlockSide || plan.columns != kBlockSide ||
           plan.parts * plan.residents != 1;
  });
  if (plans.empty()) return std::nullopt;
  // More threads get through the long epilogues of optimizers sooner.
  kernel::ThreadPlan best = std::ranges::min(plans, {}, [&](const kernel::ThreadPlan& plan) {
    return std::pair(-plan.threads(), microseconds(plan, sizes, context.target));
  });
  best.prefetches = false;
  return best;
}

}  // namespace treadle
