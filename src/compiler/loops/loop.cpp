#include "compiler/loops/loop.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/control.h"
#include "compiler/sources.h"

namespace treadle::loops {
namespace {

std::vector<ValueId> renamed(std::vector<ValueId> values, const std::vector<ValueId>& names) {
  for (ValueId& value : values) value = names[value];
  return values;
}

}  // namespace

Loop::Loop(Graph& graph, const prim::Scan& scan, const ops::Arrays& operands,
           const std::vector<bool>& wanted)
    : outer(&graph),
      body(*scan.body),
      length(scan.length),
      reverse(scan.reverse),
      slot_count(static_cast<int>(wanted.size())) {
  for (int number = 0; number < std::ssize(operands); ++number) {
    const ValueId inner = body.inputs()[number];
    const int carry = number - scan.constants;
    if (carry >= 0 && carry < scan.carries) {
      carries.push_back(
          {inner, operands[number], body.outputs()[carry], wanted[carry] ? carry : kUnused});
    } else {
      (carry < 0 ? constants : sequences).push_back({inner, operands[number]});
    }
  }
  for (int slot = scan.carries; slot < slot_count; ++slot) {
    if (wanted[slot]) outputs.push_back({body.outputs()[slot], slot});
  }
  prune();
}

ValueId Loop::add_constant(const ops::Array& value) {
  for (const Port& port : constants) {
    if (port.outer.id() == value.id()) return port.inner;
  }
  return constants.emplace_back(body.add_input(value.type()), value).inner;
}

ValueId Loop::add_sequence(const ops::Array& values) {
  for (const Port& port : sequences) {
    if (port.outer.id() == values.id()) return port.inner;
  }
  TensorType type = values.type();
  type.shape.erase(type.shape.begin());
  return sequences.emplace_back(body.add_input(type), values).inner;
}

int Loop::add_output(ValueId value) {
  const auto found = std::ranges::find(outputs, value, &Output::inner);
  return found != outputs.end() ? found->slot : outputs.emplace_back(value, add_slot()).slot;
}

void Loop::copy_body(const std::vector<bool>& kept, const Replace& replace) {
  const Graph old = std::exchange(body, Graph(body.shared_guards()));
  const std::vector<Port> old_constants = std::exchange(constants, {});
  const std::vector<Port> old_sequences = std::exchange(sequences, {});
  const auto keep = [&](ValueId value, std::vector<ValueId> operands) {
    if (!old[value].is<prim::Input>()) return body.add(old[value].primitive, std::move(operands));
    const auto constant = std::ranges::find(old_constants, value, &Port::inner);
    if (constant != old_constants.end()) return add_constant(constant->outer);
    const auto sequence = std::ranges::find(old_sequences, value, &Port::inner);
    if (sequence != old_sequences.end()) return add_sequence(sequence->outer);
    return body.add_input(old[value].type);
  };
  std::vector<ValueId> names(old.size(), -1);
  for (ValueId value = 0; value < old.size(); ++value) {
    if (!kept[value]) continue;
    std::vector<ValueId> operands = renamed(old[value].operands, names);
    body.set_origin(old[value].origin);
    const auto replaced = replace ? replace(*this, value, operands) : std::nullopt;
    names[value] = replaced ? *replaced : keep(value, std::move(operands));
  }
  for (Carry& carry : carries) {
    carry.inner = names[carry.inner];
    carry.next = names[carry.next];
  }
  for (Output& output : outputs) output.inner = names[output.inner];
}

void Loop::rewrite(const Replace& replace) {
  copy_body(std::vector<bool>(body.size(), true), replace);
  prune();
}

void Loop::prune() {
  std::vector<ValueId> roots = body.effects();
  for (const Output& output : outputs) roots.push_back(output.inner);
  for (const Carry& carry : carries) {
    if (carry.slot != kUnused) roots.push_back(carry.inner);
  }
  std::vector<bool> live(body.size());
  while (!roots.empty()) {
    for (const ValueId root : std::exchange(roots, {})) mark_ancestors(body, root, live);
    for (const Carry& carry : carries) {
      if (live[carry.inner] && !live[carry.next]) roots.push_back(carry.next);
    }
  }
  std::erase_if(carries, [&](const Carry& carry) { return !live[carry.inner]; });
  copy_body(live, {});
}

std::pair<prim::Scan, ops::Arrays> Loop::to_scan() const {
  std::vector<ValueId> inputs;
  std::vector<ValueId> results;
  ops::Arrays operands;
  const auto take = [&](ValueId inner, const ops::Array& operand) {
    inputs.push_back(inner);
    operands.push_back(operand);
  };
  for (const Port& port : constants) take(port.inner, port.outer);
  for (const Carry& carry : carries) {
    take(carry.inner, carry.first);
    results.push_back(carry.next);
  }
  for (const Port& port : sequences) take(port.inner, port.outer);
  for (const Output& output : outputs) results.push_back(output.inner);
  return {{std::make_shared<Graph>(carve(body, inputs, results)), length,
           static_cast<int>(constants.size()), static_cast<int>(carries.size()), reverse},
          operands};
}

Loop::Slots Loop::finish(const ops::Arrays& results) const {
  Slots slots(slot_count);
  auto result = results.begin();
  for (const Carry& carry : carries) {
    if (carry.slot != kUnused) slots[carry.slot] = *result;
    ++result;
  }
  for (const Output& output : outputs) slots[output.slot] = *result++;
  for (const auto& epilogue : std::views::reverse(epilogues)) epilogue(slots);
  return slots;
}

std::vector<Varies> find_variance(const Loop& loop) {
  std::vector<Varies> varies(loop.body.size(), Varies::never);
  for (const Loop::Port& port : loop.sequences) varies[port.inner] = Varies::with_sequences;
  for (const Loop::Carry& carry : loop.carries) varies[carry.inner] = Varies::with_carries;
  for (const ValueId effect : loop.body.effects()) varies[effect] = Varies::with_carries;
  for (ValueId value = 0; value < loop.body.size(); ++value) {
    if (has_source(loop.body[value])) varies[value] = Varies::with_carries;
    for (const ValueId operand : loop.body[value].operands) {
      varies[value] = std::max(varies[value], varies[operand]);
    }
  }
  return varies;
}

}  // namespace treadle::loops
