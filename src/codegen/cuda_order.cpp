#include "codegen/cuda_order.h"

#include <algorithm>

namespace treadle::cuda {
namespace {

using kernel::Block;
using kernel::Id;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Op;
using Kind = kernel::Memory::Kind;

/// The registers that variables and early loads may hold together.
constexpr int kEarlyRegisters = 72;
/// The registers that delayed stores may hold.
constexpr int kDelayedRegisters = 32;

int registers_of(kernel::Type type) { return (type.lanes * byte_width(type.dtype) + 3) / 4; }

int variable_registers(const Kernel& kernel, const Block& block) {
  int count = 0;
  for (const Id id : block) {
    const Instruction& in = kernel[id];
    count += (in.op == Op::variable ? registers_of(in.type) : 0) +
             variable_registers(kernel, in.body) + variable_registers(kernel, in.otherwise);
  }
  return count;
}

bool touches(const Kernel& kernel, const Instruction& instruction, Kind kind) {
  return instruction.memory >= 0 && kernel.memories[instruction.memory].kind == kind;
}

bool must_wait(const Kernel& kernel, Id id) {
  const Instruction& instruction = kernel[id];
  // The second-level cache is coherent.
  if (instruction.op == Op::prefetch && instruction.immediate == 2) return false;
  const auto inner = [&](Id other) { return must_wait(kernel, other); };
  return touches(kernel, instruction, Kind::input) || touches(kernel, instruction, Kind::output) ||
         std::ranges::any_of(instruction.body, inner) ||
         std::ranges::any_of(instruction.otherwise, inner);
}

/// Whether the result depends on the operands alone, and costs no trip to memory.
bool is_arithmetic(Op op) { return op <= Op::any || op == Op::part; }

/// Appends `id` to `block`, after all that it needs and that has no place yet.
void place(const Kernel& kernel, Id id, std::vector<bool>& placed, Block& block) {
  if (placed[id]) return;
  placed[id] = true;
  for (const Id operand : kernel[id].operands) place(kernel, operand, placed, block);
  block.push_back(id);
}

}  // namespace

bool is_choice(const Kernel& kernel, const Block& block) {
  return !kernel.standalone && !block.empty() && !kernel[block.back()].otherwise.empty() &&
         std::all_of(block.begin(), block.end() - 1,
                     [&](Id id) { return is_arithmetic(kernel[id].op); });
}

Phases split_phases(const Kernel& kernel, const Block& body) {
  int spare = kEarlyRegisters - variable_registers(kernel, body);
  // What the blocks around this one have made is at hand.
  std::vector<bool> known(kernel.instructions.size(), true);
  for (const Id id : body) known[id] = false;
  std::vector<bool> placed = known;
  Block loads;
  for (const Id id : body) {
    const Instruction& instruction = kernel[id];
    if (!std::ranges::all_of(instruction.operands, [&](Id other) { return known[other]; }))
      continue;
    known[id] = is_arithmetic(instruction.op);
    if (instruction.op == Op::load) loads.push_back(id);
  }

  Phases phases;
  const auto start_loads = [&](Kind kind, Block& block) {
    for (const Id id : loads) {
      const int registers = registers_of(kernel[id].type);
      if (placed[id] || !touches(kernel, kernel[id], kind) || registers > spare) continue;
      spare -= registers;
      place(kernel, id, placed, block);
    }
  };
  start_loads(Kind::weight, phases.early);
  for (const Id id : body) {
    if (must_wait(kernel, id)) break;
    place(kernel, id, placed, phases.early);
  }
  start_loads(Kind::input, phases.late);
  for (const Id id : body) place(kernel, id, placed, phases.late);
  return phases;
}

Block loads_first(const Kernel& kernel, const Block& body) {
  const auto stores = [&](Id id) { return kernel[id].op == Op::store; };
  const auto is_plain = [&](Id id) { return stores(id) || !has_effect(kernel[id].op); };
  if (std::ranges::none_of(body, stores) || !std::ranges::all_of(body, is_plain)) return body;
  auto [all, rest] = split_phases(kernel, body);
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

Block delay_stores(const Kernel& kernel, const Block& block) {
  Block result;
  Block delayed;
  int held = 0;
  const auto flush = [&] {
    result.insert(result.end(), delayed.begin(), delayed.end());
    delayed.clear();
    held = 0;
  };
  for (const Id id : block) {
    const Instruction& instruction = kernel[id];
    const bool on_output = touches(kernel, instruction, Kind::output);
    if (on_output && instruction.op == Op::store) {
      delayed.push_back(id);
      held += registers_of(instruction.type);
      if (held >= kDelayedRegisters) flush();
      continue;
    }
    if (on_output || (has_effect(instruction.op) && instruction.op != Op::write)) flush();
    result.push_back(id);
  }
  flush();
  return result;
}

}  // namespace treadle::cuda
