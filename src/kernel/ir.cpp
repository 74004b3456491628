#include "kernel/ir.h"

namespace treadle::kernel {

bool has_effect(Op op) {
  switch (op) {
    case Op::store:
    case Op::prefetch:
    case Op::write:
    case Op::atomic:
    case Op::announce:
    case Op::open_mailbox:
    case Op::send:
    case Op::receive:
    case Op::loop:
    case Op::repeat:
    case Op::branch:
    case Op::assume:
    case Op::barrier:
    case Op::copy:
    case Op::copy_box:
    case Op::commit_copies:
    case Op::await_copies:
    case Op::subgroup_product:
    case Op::quad_product:
    case Op::publish:
    case Op::begin_products:
    case Op::commit_products:
    case Op::await_products:
    case Op::parts_barrier: return true;
    default: return false;
  }
}

bool sees_subgroups(const Instruction& in) {
  return in.op == Op::shuffle || in.op == Op::shuffle_xor ||
         (in.op == Op::thread && static_cast<Coordinate>(in.immediate) >= Coordinate::member);
}

Fn function_of(Atomic atomic) {
  constexpr std::array kFunctions{Fn::add, Fn::min, Fn::max, Fn::bit_and, Fn::bit_or, Fn::bit_xor};
  return kFunctions.at(static_cast<std::size_t>(atomic));
}

void drop_unused(Kernel& kernel) {
  std::vector<Id> renamed(kernel.instructions.size(), -1);
  std::vector<bool> used(renamed.size());
  // A loop is numbered before its body, so operands always precede their users.
  for (std::size_t id = used.size(); id-- > 0;) {
    const Instruction& instruction = kernel.instructions[id];
    if (!used[id] && !has_effect(instruction.op)) continue;
    used[id] = true;
    for (const Id operand : instruction.operands) used[operand] = true;
  }
  std::vector<Instruction> kept;
  for (std::size_t id = 0; id < used.size(); ++id) {
    if (!used[id]) continue;
    renamed[id] = static_cast<Id>(kept.size());
    kept.push_back(std::move(kernel.instructions[id]));
  }
  const auto rename = [&](std::vector<Id>& ids) {
    for (Id& id : ids) id = renamed[id];
    std::erase(ids, -1);
  };
  for (Instruction& instruction : kept) {
    rename(instruction.operands);
    rename(instruction.body);
    rename(instruction.otherwise);
  }
  rename(kernel.body);
  kernel.instructions = std::move(kept);
}

}  // namespace treadle::kernel
