#include "compiler/loops/affine.h"

#include <algorithm>
#include <bitset>

#include "base/text.h"
#include "compiler/control.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"

namespace treadle::loops {
namespace {

using ops::Array;
using States = std::bitset<256>;
using Term = std::optional<Array>;

/// For each value, the states that it depends on within a step.
std::vector<States> find_sources(const LaneLoop& loop) {
  std::vector<States> sources(loop.body.size());
  for (std::size_t i = 0; i < loop.states.size(); ++i) sources[loop.states[i].now].set(i);
  for (ValueId value = 0; value < loop.body.size(); ++value) {
    for (const ValueId operand : loop.body[value].operands) sources[value] |= sources[operand];
  }
  return sources;
}

/// Whether `node` is affine in the operands that `varies` marks.
bool is_affine(const Graph& body, const Node& node, const std::function<bool(int)>& varies) {
  if (node.is<prim::Cast>())
    return is_float(node.type.dtype) && is_float(body[node.operands[0]].type.dtype) &&
           bit_width(node.type.dtype) >= 32;
  if (!node.is<prim::Map>()) return false;
  switch (node.as<prim::Map>()->fn) {
    case Fn::add:
    case Fn::sub:
    case Fn::neg: return true;
    case Fn::mul:
    case Fn::fma: return !varies(0) || !varies(1);
    case Fn::div: return is_float(node.type.dtype) && !varies(1);
    case Fn::shift_left: return !varies(1);
    case Fn::select: return !varies(0);
    default: return false;
  }
}

/// Whether operand `number` of an affine node scales or picks a state, and is not added to one.
bool is_coefficient(const Node& node, int number, const std::function<bool(ValueId)>& is_state) {
  if (is_state(node.operands[number])) return false;
  if (node.is(Fn::fma)) return number < 2 && is_state(node.operands[1 - number]);
  if (node.is(Fn::select)) return number == 0;
  return node.is(Fn::mul) || node.is(Fn::div) || node.is(Fn::shift_left);
}

class Finder {
 public:
  explicit Finder(const LaneLoop& loop) : loop_(loop), sources_(find_sources(loop)) {
    for (const LaneLoop::State& state : loop.states) reach_.push_back(sources_[state.next]);
    for (std::size_t via = 0; via < reach_.size(); ++via) {
      for (States& reached : reach_) {
        if (reached[via]) reached |= reach_[via];
      }
    }
  }

  Affine run() {
    Affine found;
    States done;
    for (int number = 0; number < std::ssize(loop_.results); ++number) {
      if (const auto fn = tally_of(loop_.results[number])) {
        found.tallies.push_back({number, *fn});
        for (const ValueId scalar : loop_.results[number].scalars) done |= sources_[scalar];
      }
    }
    // A state reaches more than any that it depends on, unless the two depend on each other.
    std::vector<int> order = axis_range(0, static_cast<int>(reach_.size()));
    std::ranges::stable_sort(order, {}, [&](int i) { return States(reach_[i]).set(i).count(); });
    States current;
    for (const int state : order) {
      if (done[state]) continue;
      States cycle = States().set(state);
      for (const int other : order)
        cycle[other] = cycle[other] || (reach_[state][other] && reach_[other][state]);
      if (found.obstacle = obstacle_in(cycle); !found.obstacle.empty()) return found;
      if (!obstacle_in(current | cycle).empty()) {
        found.stages.push_back(stage_of(current));
        current.reset();
      }
      current |= cycle;
      done |= cycle;
    }
    if (current.any()) found.stages.push_back(stage_of(current));
    return found;
  }

 private:
  std::optional<Fn> tally_of(const LaneLoop::Port& port) const {
    if (port.is_stream()) return std::nullopt;
    std::optional<Fn> shared;
    for (const ValueId scalar : port.scalars) {
      const auto state = std::ranges::find(loop_.states, scalar, &LaneLoop::State::now);
      if (state == loop_.states.end()) return std::nullopt;
      const std::size_t number = state - loop_.states.begin();
      const auto fn = gathering(*state, number);
      if (!fn || (shared && shared != fn) || is_read(number, port)) return std::nullopt;
      shared = fn;
    }
    return shared;
  }

  /// The function by which terms that do not depend on the state are joined to it.
  std::optional<Fn> gathering(const LaneLoop::State& state, std::size_t number) const {
    std::optional<Fn> shared;
    for (ValueId value = state.next; value != state.now;) {
      const Node& node = loop_.body[value];
      if (!node.is<prim::Map>()) return std::nullopt;
      const auto has_state = [&](ValueId operand) { return sources_[operand][number]; };
      if (std::ranges::count_if(node.operands, has_state) != 1) return std::nullopt;
      value = *std::ranges::find_if(node.operands, has_state);
      Fn fn = node.as<prim::Map>()->fn;
      if ((fn == Fn::sub && value == node.operands[0]) ||
          (fn == Fn::fma && value == node.operands[2])) {
        fn = Fn::add;
      }
      const bool free_order =
          fn == Fn::add || fn == Fn::min || fn == Fn::max || fn == Fn::bit_and || fn == Fn::bit_or;
      if (!free_order || (shared && shared != fn)) return std::nullopt;
      shared = fn;
    }
    return shared;
  }

  /// Whether anything but `port` and the state itself reads it.
  bool is_read(std::size_t number, const LaneLoop::Port& port) const {
    for (std::size_t other = 0; other < reach_.size(); ++other) {
      if (other != number && reach_[other][number]) return true;
    }
    return std::ranges::any_of(loop_.results, [&](const LaneLoop::Port& result) {
      return &result != &port && std::ranges::any_of(result.scalars, [&](ValueId scalar) {
        return scalar != LaneLoop::kNone && sources_[scalar][number];
      });
    });
  }

  /// What keeps the next values of `states` from being affine in them, if anything.
  std::string obstacle_in(const States& states) const {
    std::vector<bool> needed(loop_.body.size());
    std::optional<DType> shared;
    for (std::size_t i = 0; i < reach_.size(); ++i) {
      if (!states[i]) continue;
      needed[loop_.states[i].next] = true;
      const DType dtype = compute_type(loop_.body[loop_.states[i].now].type.dtype);
      if (shared.value_or(dtype) != dtype) return "its state has several element types";
      if (dtype == DType::boolean && (reach_[i] & states).any()) return "its state is boolean";
      shared = dtype;
    }
    for (ValueId value = loop_.body.size() - 1; value >= 0; --value) {
      const Node& node = loop_.body[value];
      if (!needed[value] || node.operands.empty() || (sources_[value] & states).none()) continue;
      const auto varies = [&](int i) { return (sources_[node.operands[i]] & states).any(); };
      if (!is_affine(loop_.body, node, varies) || node.type.dtype == DType::boolean) {
        return cat("its state passes through ", node.is(Fn::mul) || node.is(Fn::fma)
                                                    ? "a product with itself"
                                                    : name_of(node.primitive));
      }
      for (const ValueId operand : node.operands) needed[operand] = true;
    }
    return {};
  }

  Stage stage_of(const States& states) const {
    Stage stage;
    for (int i = 0; i < std::ssize(reach_); ++i) {
      if (states[i]) stage.states.push_back(i);
    }
    for (const int row : stage.states) {
      std::vector<bool>& reaches = stage.reaches.emplace_back();
      for (const int column : stage.states) reaches.push_back(reach_[row][column]);
    }
    // Two columns may share a colour if no row has both. Each row counts its own.
    for (int column = 0; column < stage.size(); ++column) {
      States taken;
      for (int row = 0; row < stage.size(); ++row) {
        if (row != column && !stage.reaches[row][column]) continue;
        for (int other = 0; other < column; ++other) {
          if (row == other || stage.reaches[row][other]) taken.set(stage.colours[other]);
        }
      }
      int colour = 0;
      while (taken[colour]) ++colour;
      stage.colours.push_back(colour);
    }
    stage.varies = has_varying_coefficients(states);
    if (!stage.varies) stage.inputs = find_inputs(states);
    return stage;
  }

  /// Follows the linear work back from the next values. None if stepping would be no more work.
  std::vector<ValueId> find_inputs(const States& states) const {
    std::vector<bool> reached(loop_.body.size());
    for (std::size_t i = 0; i < reach_.size(); ++i) {
      if (states[i]) reached[loop_.states[i].next] = true;
    }
    const std::vector<bool> stepped = loop_.find_stepped();
    const auto is_stepped = [&](ValueId value) -> bool { return stepped[value]; };
    std::vector<ValueId> inputs;
    std::size_t operations = 0;
    for (ValueId value = loop_.body.size() - 1; value >= 0; --value) {
      const Node& node = loop_.body[value];
      if (!reached[value] || uniform_value(loop_.body, value) == Scalar{node.type.dtype, 0})
        continue;
      if (!stepped[value]) return {};
      const bool is_free = (sources_[value] & states).none();
      if ((is_free && node.is<prim::Cast>()) ||
          !is_affine(loop_.body, node, [&](int i) { return is_stepped(node.operands[i]); })) {
        // A multiply-add can join a product of two inputs to a state, and no value stands for that.
        if (!is_free && !node.operands.empty()) return {};
        if (is_free) inputs.push_back(value);
        continue;
      }
      ++operations;
      for (int i = 0; const ValueId operand : node.operands) {
        if (!is_coefficient(node, i++, is_stepped)) reached[operand] = true;
      }
    }
    return 2 * inputs.size() * states.count() <= operations ? inputs : std::vector<ValueId>();
  }

  bool has_varying_coefficients(const States& states) const {
    std::vector<bool> needed(loop_.body.size());
    for (std::size_t i = 0; i < reach_.size(); ++i) {
      if (states[i]) mark_ancestors(loop_.body, loop_.states[i].next, needed);
    }
    const std::vector<bool> stepped = loop_.find_stepped();
    const auto is_state = [&](ValueId value) { return (sources_[value] & states).any(); };
    for (ValueId value = 0; value < loop_.body.size(); ++value) {
      if (!needed[value] || !is_state(value)) continue;
      const Node& node = loop_.body[value];
      for (int i = 0; const ValueId operand : node.operands) {
        if (is_coefficient(node, i++, is_state) && stepped[operand]) return true;
      }
    }
    return false;
  }

  const LaneLoop& loop_;
  std::vector<States> sources_;
  std::vector<States> reach_;  ///< By state: those that it depends on, over any number of steps.
};

Term sum_of(const Term& a, const Term& b) { return a && b ? *a + *b : a ? a : b; }

/// a + b or a - b, as one multiply-add if either is a product.
Array contracted(Fn fn, const Array& a, const Array& b) {
  Graph& graph = a.graph();
  const auto signed_like_b = [&](const Array& x) { return fn == Fn::sub ? -x : x; };
  for (const Array& term : {b, a}) {
    if (!graph[term.id()].is(Fn::mul)) continue;
    const Array left(graph, graph[term.id()].operands[0]);
    const Array right(graph, graph[term.id()].operands[1]);
    return term.id() == b.id() ? multiply_add(signed_like_b(left), right, a)
                               : multiply_add(left, right, signed_like_b(b));
  }
  return ops::map(fn, {a, b});
}

/// One affine node, where operands that are none are zero.
Term apply_node(const Node& node, const std::vector<Term>& in) {
  if (node.is<prim::Cast>()) return in[0];
  const Fn fn = node.as<prim::Map>()->fn;
  if ((fn == Fn::add || fn == Fn::sub) && in[0] && in[1]) return contracted(fn, *in[0], *in[1]);
  if (std::ranges::all_of(in, [](const Term& term) { return term.has_value(); })) {
    std::vector<ops::Operand> operands;
    operands.reserve(in.size());
    for (const Term& term : in) operands.emplace_back(*term);
    return ops::map(fn, operands);
  }
  switch (fn) {
    case Fn::add: return sum_of(in[0], in[1]);
    case Fn::sub: return in[1] ? -*in[1] : in[0];
    case Fn::fma: return in[0] && in[1] ? *in[0] * *in[1] : in[2];
    case Fn::select:
      if (in[1]) return ops::where(*in[0], *in[1], 0);
      return in[2] ? ops::where(*in[0], 0, *in[2]) : Term();
    default: return std::nullopt;
  }
}

}  // namespace

bool Stage::has_row(int row) const { return std::ranges::count(reaches[row], true) > 0; }

bool Stage::has_rows() const {
  return std::ranges::any_of(axis_range(0, size()), [&](int row) { return has_row(row); });
}

int Stage::colour_count() const { return std::ranges::max(colours) + 1; }

Affine find_affine(const LaneLoop& loop) { return Finder(loop).run(); }

std::vector<Term> apply_stage(LaneLoop& loop, const Stage& stage, const std::vector<Term>& given,
                              DType dtype, bool linear) {
  std::vector<bool> needed(loop.body.size());
  std::vector<bool> varies(loop.body.size());
  std::vector<Term> terms(loop.body.size());
  for (std::size_t i = stage.size(); i < given.size(); ++i) {
    const ValueId input = stage.inputs[i - stage.size()];
    needed[input] = varies[input] = true;
    terms[input] = given[i];
  }
  for (int i = 0; i < stage.size(); ++i) {
    const LaneLoop::State& state = loop.states[stage.states[i]];
    mark_ancestors(loop.body, state.next, needed);
    varies[state.now] = true;
    terms[state.now] = given[i];
  }
  const auto term_of = [&](ValueId value, bool coefficient) -> Term {
    if (varies[value]) return terms[value];
    if (linear && !coefficient) return std::nullopt;
    return ops::cast(loop.scalar(value), dtype);
  };
  for (ValueId value = 0; value < std::ssize(needed); ++value) {
    const Node node = loop.body[value];
    const auto is_varying = [&](ValueId operand) -> bool { return varies[operand]; };
    if (!needed[value] || varies[value] || std::ranges::none_of(node.operands, is_varying))
      continue;
    std::vector<Term> in;
    for (int i = 0; const ValueId operand : node.operands) {
      const bool condition = node.is(Fn::select) && i == 0;
      in.push_back(condition ? loop.scalar(operand)
                             : term_of(operand, is_coefficient(node, i, is_varying)));
      ++i;
    }
    terms[value] = apply_node(node, in);
    varies[value] = true;
  }
  std::vector<Term> next;
  next.reserve(stage.size());
  for (const int state : stage.states) next.push_back(term_of(loop.states[state].next, false));
  return next;
}

}  // namespace treadle::loops
