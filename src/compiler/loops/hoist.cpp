// What moves before a loop.

#include <algorithm>
#include <map>

#include "compiler/loops/absorb.h"
#include "compiler/loops/motion.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"
#include "ops/ops.h"

namespace treadle::loops {
namespace {

using ops::Array;

/// Keeps the loop's kernel from computing slow functions as it reads its sequences.
void store_costly_sequences(Loop& loop) {
  const auto is_costly = [&](ValueId v) { return is_worth_moving(*loop.outer, v, Moving::costly); };
  for (Loop::Port& port : loop.sequences) {
    if (std::ranges::any_of(producers_of(*loop.outer, port.outer.id()), is_costly) &&
        may_stack(loop, loop.body[port.inner].type)) {
      port.outer = ops::apply(prim::Stored{}, {port.outer});
    }
  }
}

/// [x, h] · W as x · W[:n] + h · W[n:], where only a part of the factor depends on the carries.
void split_joined_factors(Loop& loop) {
  const std::vector<Varies> varies = find_variance(loop);
  const Graph old = loop.body;
  loop.rewrite([&](Loop& fresh, ValueId value, const std::vector<ValueId>& operands) {
    const auto* dot = old[value].as<prim::Dot>();
    std::optional<ValueId> sum;
    for (int side = 0; dot != nullptr && dot->depth == 1 && side < 2 && !sum; ++side) {
      const Node& joined = old[old[value].operands[side]];
      const std::array depth{old[old[value].operands[0]].type.rank() - 1, dot->batch};
      const auto is_free = [&](ValueId part) { return varies[part] < Varies::with_carries; };
      if (!joined.is<prim::Concat>() || joined.as<prim::Concat>()->axis != depth[side] ||
          !is_free(old[value].operands[1 - side]) ||
          std::ranges::all_of(joined.operands, is_free) ||
          std::ranges::none_of(joined.operands, is_free) ||
          !fresh.body[operands[side]].is<prim::Concat>()) {
        continue;
      }
      Dim start;
      for (const ValueId part : std::vector(fresh.body[operands[side]].operands)) {
        const Dim length = fresh.body[part].type.shape[depth[side]];
        std::vector<ValueId> factors(2, part);
        factors[1 - side] =
            ops::slice(fresh.inside(operands[1 - side]), depth[1 - side], start, length).id();
        const ValueId term = fresh.body.add(*dot, factors);
        sum = sum ? fresh.body.add(prim::Map{Fn::add}, {*sum, term}) : term;
        start += length;
      }
    }
    return sum;
  });
}

}  // namespace

std::map<ValueId, Array> outside(const Loop& loop) {
  const std::vector<Varies> varies = find_variance(loop);
  std::map<ValueId, Array> arrays;
  for (const Loop::Port& port : loop.constants) arrays.emplace(port.inner, port.outer);
  const std::string origin = loop.outer->origin();
  for (ValueId value = 0; value < loop.body.size(); ++value) {
    const Node& node = loop.body[value];
    if (varies[value] != Varies::never || arrays.contains(value)) continue;
    std::vector<ValueId> operands = node.operands;
    for (ValueId& operand : operands) operand = arrays.at(operand).id();
    loop.outer->set_origin(node.origin.empty() ? origin : node.origin);
    arrays.emplace(value, Array(*loop.outer, loop.outer->add(node.primitive, operands)));
  }
  loop.outer->set_origin(origin);
  return arrays;
}

void hoist_invariants(Loop& loop) {
  const std::map<ValueId, Array> arrays = outside(loop);
  const Graph& outer = *loop.outer;
  loop.rewrite([&](Loop& fresh, ValueId value, const auto& /*operands*/) -> std::optional<ValueId> {
    const auto found = arrays.find(value);
    if (found == arrays.end()) return std::nullopt;
    const Node node = outer[found->second.id()];
    if (has_results(node.primitive)) return std::nullopt;
    // Repeats cost nothing inside, and would hide which lanes a value has.
    if (const auto element = uniform_value(outer, found->second.id())) {
      return add_filled(fresh.body, *element, node.type.shape);
    }
    if (!node.is<prim::Broadcast>()) return fresh.add_constant(found->second);
    return fresh.body.add(node.primitive, {fresh.add_constant({*loop.outer, node.operands[0]})});
  });
}

void hoist_work(Loop& loop, Moving moving) {
  if (moving != Moving::costly) {
    split_joined_factors(loop);
    hoist_invariants(loop);
  }
  const std::vector<Varies> varies = find_variance(loop);
  std::vector<bool> movable(loop.body.size());
  std::vector<ValueId> chosen;
  for (ValueId value = 0; value < loop.body.size(); ++value) {
    const Node& node = loop.body[value];
    // A view or a gather is done inside the kernel that reads it, and takes no memory.
    movable[value] =
        varies[value] != Varies::with_carries && !has_results(node.primitive) &&
        std::ranges::all_of(node.operands, [&](ValueId v) -> bool { return movable[v]; }) &&
        (varies[value] == Varies::never || is_view(node) || node.is<prim::Input, prim::Gather>() ||
         may_stack(loop, node.type));
    if (movable[value] && is_worth_moving(loop.body, value, moving)) chosen.push_back(value);
  }
  const ops::Arrays stacked = over_steps(loop, chosen);
  loop.rewrite([&](Loop& fresh, ValueId value, const auto& /*operands*/) -> std::optional<ValueId> {
    const auto found = std::ranges::lower_bound(chosen, value);
    if (found == chosen.end() || *found != value) return std::nullopt;
    return fresh.add_sequence(stacked[found - chosen.begin()]);
  });
  if (moving == Moving::costly) store_costly_sequences(loop);
}

}  // namespace treadle::loops
