#include "kernel/splice.h"

#include <algorithm>

namespace treadle::kernel {
namespace {

/// Where `item` is in `items`, which get it if they lack it.
template <class T>
int enlist(std::vector<T>& items, const T& item) {
  const auto number = std::ranges::find(items, item) - items.begin();
  if (number == std::ssize(items)) items.push_back(item);
  return static_cast<int>(number);
}

Id append(Kernel& kernel, Instruction instruction, Block& block) {
  kernel.instructions.push_back(std::move(instruction));
  return block.emplace_back(std::ssize(kernel.instructions) - 1);
}

Instruction binary(Fn fn, Type type, Id a, Id b) {
  return {Op::map, type, {a, b}, static_cast<int>(fn)};
}

/// Moves the instructions and arguments of `part` into `whole`, and gives its body. Its workgroup
/// memory then begins at byte `start`, and it takes `workgroup` for its number.
Block adopt(Launch& whole, Launch part, std::int64_t start, const Instruction& workgroup) {
  Kernel& kernel = whole.kernel;
  std::vector<int> memories;
  for (Memory memory : part.kernel.memories) {
    memory.position = memory.kind == Memory::Kind::workgroup
                          ? start + memory.position
                          : enlist(whole.buffers, part.buffers[memory.position]);
    memories.push_back(enlist(kernel.memories, memory));
  }
  const auto shift = [first = static_cast<Id>(kernel.instructions.size())](std::vector<Id>& ids) {
    for (Id& id : ids) id += first;
  };
  for (Instruction& in : part.kernel.instructions) {
    for (std::vector<Id>* ids : {&in.operands, &in.body, &in.otherwise}) shift(*ids);
    if (in.memory >= 0) in.memory = memories[in.memory];
    if (in.op == Op::argument) in.immediate = enlist(whole.scalars, part.scalars[in.immediate]);
    if (in.op == Op::workgroup) in = workgroup;
    kernel.instructions.push_back(std::move(in));
  }
  kernel.workgroup_bytes = std::max(kernel.workgroup_bytes, start + part.kernel.workgroup_bytes);
  kernel.buffer_count = static_cast<int>(whole.buffers.size());
  kernel.scalar_count = static_cast<int>(whole.scalars.size());
  shift(part.kernel.body);
  return std::move(part.kernel.body);
}

Launch empty_like(const Launch& launch) {
  const Kernel& kernel = launch.kernel;
  return {{.index_type = kernel.index_type,
           .threads = kernel.threads,
           .parts = kernel.parts,
           .residents = kernel.residents},
          launch.workgroups};
}

/// What follows is aligned for any load, though not for slabs.
std::int64_t end_of_memory(const Kernel& kernel) {
  return round_up(kernel.workgroup_bytes, 64).value();
}

/// The same work, with the workgroups of `launch` as the parts of fewer.
Launch as_parts(Launch launch, int parts) {
  Launch whole = empty_like(launch);
  whole.workgroups = ceil_div(launch.workgroups, parts);
  whole.scalars = {launch.workgroups};
  Kernel& kernel = whole.kernel;
  kernel.parts = parts;
  const Type index{kernel.index_type};
  const auto add = [&](Instruction in) { return append(kernel, std::move(in), kernel.body); };
  const Id size = add({Op::constant, index, {}, parts});
  const Id first = add(binary(Fn::mul, index, add({Op::workgroup, index}), size));
  const Instruction number = binary(Fn::add, index, first, add({Op::part, index}));
  const Id count = add({Op::cast, index, {add({Op::argument, {DType::i64}})}});
  const Id branch = add({Op::branch, {}, {add(binary(Fn::less, {}, add(number), count))}});
  Block body = adopt(whole, std::move(launch), 0, number);
  // The parts that are left over are a kernel too, which does nothing.
  Block idle;
  append(kernel, {Op::constant, index}, idle);
  kernel.instructions[branch].body = std::move(body);
  kernel.instructions[branch].otherwise = std::move(idle);
  return whole;
}

}  // namespace

Launch side_by_side(Launch first, Launch second) {
  const int parts = std::max(first.kernel.parts, second.kernel.parts);
  for (Launch* launch : {&first, &second}) {
    if (launch->kernel.parts < parts) *launch = as_parts(std::move(*launch), parts);
  }
  Launch whole = empty_like(first);
  // Neither may be left with fewer registers than it had.
  const auto [fewer, more] = std::minmax(first.kernel.residents, second.kernel.residents);
  whole.kernel.residents = fewer > 0 ? fewer : more;
  whole.workgroups += second.workgroups;
  whole.scalars = {first.workgroups};
  Kernel& kernel = whole.kernel;
  const Type index{kernel.index_type};
  const auto add = [&](Instruction in) { return append(kernel, std::move(in), kernel.body); };
  const Id number = add({Op::workgroup, index});
  const Id zero = add({Op::constant, index});
  const Id boundary = add({Op::cast, index, {add({Op::argument, {DType::i64}})}});
  const Id branch = add({Op::branch, {}, {add(binary(Fn::less, {}, number, boundary))}});
  Block body = adopt(whole, std::move(first), 0, binary(Fn::sub, index, number, zero));
  Block otherwise = adopt(whole, std::move(second), 0, binary(Fn::sub, index, number, boundary));
  kernel.instructions[branch].body = std::move(body);
  kernel.instructions[branch].otherwise = std::move(otherwise);
  return whole;
}

Launch after(Launch prologue, Launch main) {
  Launch whole = empty_like(main);
  Kernel& kernel = whole.kernel;
  const Type index{kernel.index_type};
  const Block rest = adopt(whole, std::move(main), 0, {Op::workgroup, index});
  kernel.body = adopt(whole, std::move(prologue), end_of_memory(kernel), {Op::constant, index});
  append(kernel, {Op::barrier}, kernel.body);
  kernel.body.insert(kernel.body.end(), rest.begin(), rest.end());
  return whole;
}

void make_private(Launch& launch, int tag, std::int64_t bytes) {
  const auto found = std::ranges::find(launch.buffers, tag);
  if (found == launch.buffers.end()) return;
  const std::int64_t number = found - launch.buffers.begin();
  launch.buffers.erase(found);
  Kernel& kernel = launch.kernel;
  --kernel.buffer_count;
  const std::int64_t start = end_of_memory(kernel);
  kernel.workgroup_bytes = start + bytes;
  for (Memory& memory : kernel.memories) {
    if (memory.kind == Memory::Kind::workgroup || memory.position < number) continue;
    if (memory.position == number) {
      memory = {Memory::Kind::workgroup, memory.dtype, start};
    } else {
      --memory.position;
    }
  }
}

}  // namespace treadle::kernel
