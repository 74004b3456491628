#include "transforms/reach.h"

#include "graph/subgraphs.h"
#include "transforms/support.h"

namespace treadle::transforms {
namespace {

void merge(Mask& into, const Mask& other) {
  for (std::size_t i = 0; i < into.size(); ++i) into[i] = into[i] || other[i];
}

}  // namespace

bool has_zero_derivative(const Node& node) {
  if (has_results(node.primitive)) return false;
  return !is_float(node.type.dtype) || node.is(Fn::floor) || node.is(Fn::ceil) ||
         node.is(Fn::round) || node.is<prim::Bitcast>() || ops::is_stop_gradient(node.primitive);
}

Mask Reach::values(const Graph& f, const Mask& inputs) {
  Mask marked(f.size());
  std::map<ValueId, Mask> several;
  for (ValueId id = 0; id < f.size(); ++id) {
    const Node& node = f[id];
    Mask operands;
    for (const ValueId operand : node.operands) operands.push_back(marked[operand]);
    marked[id] = any(operands);
    if (const auto* input = node.as<prim::Input>()) marked[id] = inputs[input->number];
    if (!marked[id]) continue;
    if (has_results(node.primitive)) {
      several[id] = results(node.primitive, operands);
      continue;
    }
    if (const auto* result = node.as<prim::Result>()) {
      marked[id] = several[node.operands[0]][result->number];
    }
    if (kind_ == Kind::tangent && has_zero_derivative(node)) marked[id] = false;
  }
  return marked;
}

const Mask& Reach::outputs(const Subgraph& f, const Mask& inputs) {
  std::pair key{f, inputs};
  if (const auto found = answers_.find(key); found != answers_.end()) return found->second;
  const Mask marked = values(*f, inputs);
  Mask answer;
  for (const ValueId output : f->outputs()) answer.push_back(marked[output]);
  return answers_.emplace(std::move(key), std::move(answer)).first->second;
}

/// Whether rules stand in for the body, so that any operand may reach any result.
bool Reach::is_opaque(const Primitive& primitive) const {
  const CallRules& rules = rules_of(primitive);
  return std::holds_alternative<prim::Host>(primitive) || rules.transpose ||
         (rules.jvp && kind_ != Kind::dependence) || (rules.batch && kind_ == Kind::batch);
}

Mask Reach::results(const Primitive& primitive, const Mask& operands) {
  const Types types = result_types(primitive);
  Mask marked(types.size());
  const auto* cond = std::get_if<prim::Cond>(&primitive);
  if (is_opaque(primitive) || (cond != nullptr && operands[0])) {
    for (std::size_t i = 0; i < types.size(); ++i) {
      marked[i] = any(operands) && (kind_ != Kind::tangent || is_float(types[i].dtype));
    }
  } else if (cond != nullptr) {
    for (const Subgraph& branch : cond->branches) merge(marked, outputs(branch, from(operands, 1)));
  } else if (const auto* loop = std::get_if<prim::While>(&primitive)) {
    marked = from(settled(*loop, operands), loop->constants);
  } else if (const auto* scan = std::get_if<prim::Scan>(&primitive)) {
    const Mask inputs = settled(*scan, operands);
    marked = joined(part(inputs, scan->constants, scan->constants + scan->carries),
                    from(outputs(scan->body, inputs), scan->carries));
  } else {
    marked = outputs(std::get<prim::Call>(primitive).body, operands);
  }
  return marked;
}

Mask Reach::settled(const Subgraph& body, Mask inputs, int constants, int carries) {
  for (Mask before; before != inputs;) {
    before = inputs;
    const Mask& next = outputs(body, inputs);
    for (int i = 0; i < carries; ++i) inputs[constants + i] = inputs[constants + i] || next[i];
  }
  return inputs;
}

Mask Reach::settled(const prim::Scan& scan, const Mask& operands) {
  return settled(scan.body, operands, scan.constants, scan.carries);
}

Mask Reach::settled(const prim::While& loop, const Mask& operands) {
  const int carries = static_cast<int>(operands.size()) - loop.constants;
  Mask inputs = settled(loop.body, operands, loop.constants, carries);
  // What decides the number of steps reaches every carry.
  if (outputs(loop.condition, inputs)[0]) std::fill_n(inputs.rbegin(), carries, true);
  return inputs;
}

}  // namespace treadle::transforms
