#include "compiler/loops/motion.h"

#include <algorithm>

#include "compiler/control.h"
#include "compiler/index_maps.h"
#include "compiler/loops/absorb.h"
#include "transforms/transforms.h"

namespace treadle::loops {
namespace {

/// An axis up to this long is unrolled.
constexpr std::int64_t kShort = 16;

bool is_short(std::span<const Dim> sizes) { return product(sizes).range().max <= kShort; }

bool is_small_product(const Graph& body, const Node& node) {
  const auto [batch, depth] = *node.as<prim::Dot>();
  const std::span<const Dim> left = body[node.operands[0]].type.shape;
  const std::span<const Dim> right = body[node.operands[1]].type.shape;
  return is_short(left.last(depth)) && (is_short(right.subspan(batch + depth)) ||
                                        is_short(left.first(left.size() - depth).subspan(batch)));
}

}  // namespace

bool is_worth_moving(const Graph& body, ValueId value, Moving moving) {
  const Node& node = body[value];
  if (node.is<prim::Dot>()) return moving >= Moving::products || !is_small_product(body, node);
  if (const auto* reduce = node.as<prim::Reduce>()) {
    return !is_short(pick(body[node.operands[0]].type.shape, reduce->axes));
  }
  if (const auto* map = node.as<prim::Map>()) {
    return moving == Moving::costly && (is_transcendental(map->fn) || node.is(Fn::sqrt) ||
                                        node.is(Fn::div) || node.is(Fn::rem));
  }
  return node.is<prim::Gather, prim::Sort, prim::Fourier>();
}

bool may_stack(const Loop& loop, const TensorType& type) {
  // A scan is also how users keep a batch from being in memory all at once.
  constexpr std::int64_t kMostGrowth = 8;
  constexpr std::int64_t kHarmless = 1 << 24;
  Dim traffic;
  for (const Loop::Port& port : loop.sequences) {
    const auto counts = [&](ValueId value) { return (*loop.outer)[value].is<prim::Iota>(); };
    if (std::ranges::any_of(producers_of(*loop.outer, port.outer.id()), counts)) continue;
    traffic += product(loop.body[port.inner].type.shape);
  }
  for (const Loop::Output& out : loop.outputs) traffic += product(loop.body[out.inner].type.shape);
  Guards& guards = loop.body.guards();
  const Dim count = product(type.shape);
  return guards.example(count) <= kMostGrowth * guards.example(traffic) ||
         guards.less(count * loop.length, kHarmless);
}

ops::Arrays over_steps(const Loop& loop, const std::vector<ValueId>& values,
                       const std::vector<Loop::Port>& stacked) {
  Graph part(loop.body.shared_guards());
  std::vector<ValueId> renamed(loop.body.size(), -1);
  ops::Batch operands;
  for (const auto* ports : {&loop.constants, &loop.sequences, &stacked}) {
    for (const Loop::Port& port : *ports) {
      renamed[port.inner] = part.add_input(loop.body[port.inner].type);
      operands.push_back({port.outer, ports != &loop.constants});
    }
  }
  copy_part(part, loop.body, values, false, renamed);
  for (const ValueId value : values) part.add_output(renamed[value]);
  ops::Arrays results;
  for (const ops::Batched& result : transforms::vmap(*loop.outer, part, operands, loop.length)) {
    results.push_back(ops::spread(result, loop.length));
  }
  return results;
}

}  // namespace treadle::loops
