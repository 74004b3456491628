// What moves behind a loop.

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

#include "compiler/control.h"
#include "compiler/loops/motion.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"
#include "ops/ops.h"
#include "ops/rules.h"

namespace treadle::loops {
namespace {

using ops::Array;

bool any_operand(const Node& node, const std::vector<bool>& marks) {
  return std::ranges::any_of(node.operands, [&](ValueId v) -> bool { return marks[v]; });
}

/// For each value, whether the next value of one of `carries`, or an effect, needs it.
std::vector<bool> find_core(const Graph& body, const std::vector<Loop::Carry>& carries) {
  std::vector<bool> core(body.size());
  for (const ValueId effect : body.effects()) mark_ancestors(body, effect, core);
  for (const Loop::Carry& carry : carries) mark_ancestors(body, carry.next, core);
  return core;
}

/// Whether `node` reduces as one in the `core` does, whose kernel then does it on the way.
bool reduces_beside(const Graph& body, const Node& node, const std::vector<bool>& core) {
  return node.is<prim::Reduce>() &&
         std::ranges::any_of(std::views::iota(0, body.size()), [&](ValueId value) {
           const auto* reduce = body[value].as<prim::Reduce>();
           return core[value] && reduce != nullptr &&
                  reduce->axes == node.as<prim::Reduce>()->axes &&
                  body[body[value].operands[0]].type.shape == body[node.operands[0]].type.shape;
         });
}

/// The values that the loop must stack, if what `behind` marks of `values` is computed behind it.
std::vector<ValueId> frontier(const Loop& loop, const std::vector<Loop::Output>& values,
                              const std::vector<bool>& behind) {
  const std::vector<Varies> varies = find_variance(loop);
  std::vector<bool> needed(loop.body.size());
  for (const Loop::Output& value : values) needed[value.inner] = true;
  std::vector<ValueId> stacked;
  for (ValueId value = loop.body.size() - 1; value >= 0; --value) {
    if (!needed[value] || varies[value] != Varies::with_carries) continue;
    if (!behind[value]) {
      stacked.push_back(value);
      continue;
    }
    for (const ValueId operand : loop.body[value].operands) needed[operand] = true;
  }
  return stacked;
}

/// Fills the slots of `values` with those of every step, computed behind the loop from `stacked`.
void compute_behind(Loop& loop, const std::vector<Loop::Output>& values,
                    const std::vector<ValueId>& stacked) {
  std::vector<Loop::Output> sources;
  sources.reserve(stacked.size());
  for (const ValueId value : stacked) sources.push_back({value, loop.add_output(value)});
  const auto before = std::make_shared<Loop>(loop);
  before->epilogues.clear();
  loop.epilogues.emplace_back([before, values, sources](Loop::Slots& slots) {
    std::vector<Loop::Port> ports;
    ports.reserve(sources.size());
    for (const auto& [inner, slot] : sources) ports.push_back({inner, *slots[slot]});
    std::vector<ValueId> wanted;
    wanted.reserve(values.size());
    for (const Loop::Output& value : values) wanted.push_back(value.inner);
    const ops::Arrays results = over_steps(*before, wanted, ports);
    for (std::size_t i = 0; i < values.size(); ++i) slots[values[i].slot] = results[i];
  });
}

/// Rewrites sums over all steps. Linear work commutes with those, so it is done once, on the sum.
class Totals {
 public:
  Totals(Loop& loop, Moving moving, DType wide)
      : loop_(loop),
        body_(loop.body),
        moving_(moving),
        wide_(wide),
        varies_(find_variance(loop)),
        uses_(body_.size()),
        heavy_(body_.size()),
        ways_(body_.size(), Way::accumulated),
        slots_(body_.size(), Loop::kUnused) {
    for (ValueId value = 0; value < body_.size(); ++value) {
      for (const ValueId operand : body_[value].operands) ++uses_[operand];
    }
    for (const Loop::Output& output : loop.outputs) ++uses_[output.inner];
    for (const Loop::Carry& carry : loop.carries) ++uses_[carry.next];
  }

  void run() {
    std::vector<Loop::Carry> others = loop_.carries;
    std::erase_if(others, [&](const Loop::Carry& carry) { return !chain_of(carry).empty(); });
    if (others.size() == loop_.carries.size()) return;
    choose_ways(find_core(body_, others));

    std::erase_if(loop_.carries, std::bind_front(&Totals::take, this));
    for (ValueId value = body_.size() - 1; value >= 0; --value) {
      if (slots_[value] != Loop::kUnused) sum(value);
    }
    std::vector<bool> views(loop_.body.size());
    for (ValueId value = 0; value < body_.size(); ++value) views[value] = is_free(body_[value]);
    if (!stacked_.empty()) compute_behind(loop_, stacked_, frontier(loop_, stacked_, views));
    loop_.prune();
  }

 private:
  /// How the sum of a value over all steps is found.
  enum class Way : std::uint8_t {
    accumulated,  ///< In a carry.
    stacked,      ///< From its values at every step, whose computation can then leave the loop.
    linear,       ///< From the sums of its operands.
    product,      ///< As one product, deeper by the steps.
    given,        ///< It is the carry that is being replaced, which counts once.
  };

  static bool is_free(const Node& node) {
    return node.is<prim::Transpose, prim::Reshape, prim::Broadcast>();
  }

  /// The additions that lead from a carry to its next value, if nothing else reads them.
  std::vector<ValueId> chain_of(const Loop::Carry& carry) const {
    std::vector<ValueId> chain{carry.inner};
    for (ValueId value = carry.inner; value <= carry.next && uses_[chain.back()] == 1; ++value) {
      const Node& node = body_[value];
      const auto continues = [&](int side) { return node.operands[side] == chain.back(); };
      if ((node.is(Fn::add) && (continues(0) || continues(1))) ||
          (node.is(Fn::sub) && continues(0))) {
        chain.push_back(value);
      }
    }
    if (chain.back() != carry.next || uses_[carry.next] != 1) chain.clear();
    return chain;
  }

  bool is_linear(const Node& node) const {
    if (const auto* reduce = node.as<prim::Reduce>()) return reduce->fn == Fn::add;
    if (node.is<prim::Pad>()) return is_zero(node.operands[1]);
    return is_view(node) || node.is<prim::Concat>() || node.is(Fn::add) || node.is(Fn::sub) ||
           node.is(Fn::neg);
  }
  bool is_zero(ValueId value) const {
    return uniform_value(body_, value) == Scalar{body_[value].type.dtype, 0};
  }
  bool can_stack(ValueId value) const {
    while (is_free(body_[value])) value = body_[value].operands[0];
    return varies_[value] == Varies::never || may_stack(loop_, body_[value].type);
  }

  void choose_ways(const std::vector<bool>& core) {
    std::vector<bool> gains(body_.size());
    for (ValueId value = 0; value < body_.size(); ++value) {
      if (core[value] || varies_[value] == Varies::never) continue;
      const Node& node = body_[value];
      const bool product = node.is<prim::Dot>() && is_worth_moving(body_, value, moving_);
      heavy_[value] = product || any_operand(node, heavy_);
      if (product && can_stack(node.operands[0]) && can_stack(node.operands[1])) {
        ways_[value] = Way::product;
      } else if (node.is(Fn::sub) && gains[node.operands[0]] && gains[node.operands[1]] &&
                 !heavy_[value] && can_stack(value)) {
        // Totalled apart, two sums could each grow far larger than their difference.
        ways_[value] = Way::stacked;
      } else if (is_linear(node) &&
                 (node.is<prim::Reduce, prim::Pad, prim::Concat>() || any_operand(node, gains))) {
        ways_[value] = Way::linear;
      } else if (heavy_[value] && !product && can_stack(value)) {
        ways_[value] = Way::stacked;
      }
      gains[value] = ways_[value] != Way::accumulated;
    }
  }

  int slot_of(ValueId value) {
    if (slots_[value] == Loop::kUnused) slots_[value] = loop_.add_slot();
    return slots_[value];
  }
  int stack(ValueId value) { return stacked_.emplace_back(value, loop_.add_slot()).slot; }
  void give(int slot, std::function<Array(const Loop::Slots&)> compute) {
    loop_.epilogues.emplace_back(
        [slot, compute = std::move(compute)](Loop::Slots& slots) { slots[slot] = compute(slots); });
  }

  /// Joins the terms of each step before the steps are summed, as they may cancel.
  void sum_changes(const Loop::Carry& carry, const std::vector<ValueId>& chain) {
    Array change = ops::zeros(loop_.body, body_[carry.inner].type);
    for (std::size_t i = 1; i < chain.size(); ++i) {
      const Node& link = body_[chain[i]];
      const Array term = loop_.inside(link.operands[link.operands[0] == chain[i - 1] ? 1 : 0]);
      change = link.is(Fn::sub) ? change - term : change + term;
    }
    give(carry.slot, [first = carry.first, all = loop_.add_output(change.id())](
                         const Loop::Slots& slots) { return first + ops::sum(*slots[all], {0}); });
  }

  /// Replaces a carry that only sums, if that gains anything.
  bool take(const Loop::Carry& carry) {
    const std::vector<ValueId> chain = chain_of(carry);
    if (std::ranges::all_of(chain, [&](ValueId v) { return ways_[v] == Way::accumulated; })) {
      return false;
    }
    const auto subtracts = [&](ValueId link) { return body_[link].is(Fn::sub); };
    if (chain.size() > 2 && std::ranges::any_of(chain, subtracts) && !heavy_[carry.next] &&
        can_stack(carry.next)) {
      sum_changes(carry, chain);
      return true;
    }
    for (const ValueId link : chain) ways_[link] = Way::linear;
    ways_[carry.inner] = Way::given;
    firsts_.push_back({carry.inner, carry.first});
    give(carry.slot, [total = slot_of(carry.next), dtype = carry.first.dtype()](
                         const Loop::Slots& slots) { return ops::cast(*slots[total], dtype); });
    return true;
  }

  /// Users come before their operands here, and so their epilogues run after those.
  void sum(ValueId value) {
    const Node& node = body_[value];
    const int slot = slots_[value];
    const bool widens = is_float(node.type.dtype) && wide_ == DType::f64;
    const DType dtype = widens ? wide_ : node.type.dtype;
    give(slot, [slot, dtype](const Loop::Slots& slots) { return ops::cast(*slots[slot], dtype); });
    if (ways_[value] == Way::given || is_zero(value)) {
      const auto first = std::ranges::find(firsts_, value, &Loop::Port::inner);
      const Array known =
          first != firsts_.end() ? first->outer : ops::zeros(*loop_.outer, node.type);
      give(slot, [known](const Loop::Slots& /*slots*/) { return known; });
    } else if (ways_[value] == Way::linear) {
      std::vector<int> from = node.operands;
      for (int& operand : from) operand = slot_of(operand);
      give(slot, [from, primitive = node.primitive](const Loop::Slots& slots) {
        ops::Arrays operands;
        for (const int operand : from) operands.push_back(*slots[operand]);
        return ops::apply(primitive, operands);
      });
    } else if (ways_[value] == Way::product) {
      give(slot, [dot = *node.as<prim::Dot>(), left = stack(node.operands[0]),
                  right = stack(node.operands[1])](const Loop::Slots& slots) {
        return ops::dot(ops::move_axis(*slots[left], 0, slots[left]->rank() - dot.depth - 1),
                        ops::move_axis(*slots[right], 0, dot.batch), dot.batch, dot.depth + 1);
      });
    } else if (ways_[value] == Way::stacked) {
      give(slot, [all = loop_.add_output(value)](const Loop::Slots& slots) {
        return ops::sum(*slots[all], {0});
      });
    } else {
      const Array total = ops::input(loop_.body, {dtype, node.type.shape});
      loop_.carries.push_back({total.id(), ops::zeros(*loop_.outer, total.type()),
                               (total + ops::cast(loop_.inside(value), dtype)).id(), slot});
    }
  }

  Loop& loop_;
  const Graph body_;  ///< As it was. The loop's only grows until the end.
  Moving moving_;
  DType wide_;
  std::vector<Varies> varies_;
  std::vector<int> uses_;
  std::vector<bool> heavy_;  ///< Whether a product that may move leads to the value.
  std::vector<Way> ways_;
  std::vector<int> slots_;
  std::vector<Loop::Port> firsts_;
  std::vector<Loop::Output> stacked_;
};

}  // namespace

void sink_totals(Loop& loop, Moving moving, DType wide) { Totals(loop, moving, wide).run(); }

void sink_work(Loop& loop, Moving moving) {
  const std::vector<bool> core = find_core(loop.body, loop.carries);
  std::vector<bool> behind(loop.body.size());
  std::vector<bool> stuck(loop.body.size());
  for (ValueId value = 0; value < loop.body.size(); ++value) {
    const Node& node = loop.body[value];
    const auto fits = [&](ValueId v) { return may_stack(loop, loop.body[v].type); };
    if (core[value] || node.is<prim::Input>()) continue;
    behind[value] =
        (is_worth_moving(loop.body, value, moving) && !reduces_beside(loop.body, node, core)) ||
        any_operand(node, behind);
    stuck[value] =
        has_results(node.primitive) || (behind[value] && !fits(value)) || any_operand(node, stuck);
  }
  std::vector<Loop::Output> moved;
  std::vector<Loop::Output> kept;
  for (const Loop::Output& output : loop.outputs) {
    (behind[output.inner] && !stuck[output.inner] ? moved : kept).push_back(output);
  }
  const std::vector<ValueId> stacked = frontier(loop, moved, behind);
  Dim elements;
  for (const ValueId value : stacked) elements += product(loop.body[value].type.shape);
  if (moved.empty() || !may_stack(loop, {.shape = {elements}})) return;
  loop.outputs = std::move(kept);
  compute_behind(loop, moved, stacked);
  loop.prune();
}

}  // namespace treadle::loops
