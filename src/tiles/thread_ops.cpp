#include "tiles/thread_ops.h"

namespace treadle::kernel {
namespace {

void emit_on(Builder& builder, Instruction instruction, std::span<const Variable> variables) {
  for (const Variable& variable : variables)
    instruction.operands.push_back(variable.declaration.id);
  builder.emit(std::move(instruction), false);
}

}  // namespace

Value estimate(Estimate function, Value value) {
  return value.builder->emit({Op::estimate, value.type(), {value.id}, static_cast<int>(function)},
                             true);
}

Dim any_index(Builder& builder, std::int64_t most) {
  return builder.name(builder.emit({Op::thread, {builder.index_type()}}, false), {0, most});
}

Value address(Builder& builder, MemoryRef memory, const Dim& offset) {
  // The constant is added last, so that unrolled accesses share a register.
  const Id varying = builder.value(offset - offset.offset()).id;
  const Value base = builder.emit({Op::address, {DType::u32}, {varying}, 0, memory.id}, true);
  if (offset.offset() == 0) return base;
  return base + builder.constant(DType::u32, offset.offset() * byte_width(builder[memory].dtype));
}

void copy(Builder& builder, const Builder::Source& from, int lanes, Value to) {
  const Id offset = builder.value(from.offset - builder.lane(lanes)).id;
  const Type type{builder[from.memory].dtype, lanes};
  builder.emit({Op::copy, type, {offset, from.mask.id, to.id}, 0, from.memory.id}, false);
}

Value load_matrices(Value address, bool transposed) {
  return address.builder->emit(
      {Op::load_matrices, {DType::u32, 4}, {address.id}, transposed ? 1 : 0}, false);
}

void subgroup_product(DType factors, Value left, Value right, std::span<const Variable> sum) {
  emit_on(*left.builder, {Op::subgroup_product, {}, {left.id, right.id}, static_cast<int>(factors)},
          sum);
}

void quad_product(DType factors, QuadFactor left, QuadFactor right, std::span<const Variable> sum) {
  emit_on(*left.source.builder,
          {.op = Op::quad_product,
           .operands = {left.source.id, right.source.id},
           .immediate = static_cast<int>(factors),
           .picks = {left.transposed ? 1 : 0, right.transposed ? 1 : 0}},
          sum);
}

Dim own_part(Builder& builder, int parts) {
  if (parts == 1) return 0;
  return builder.name(builder.emit({Op::part, {builder.index_type()}}, true), {0, parts - 1});
}

Value load_part(Value address, int part) {
  Builder& builder = *address.builder;
  const Id number = builder.constant(DType::u32, part).id;
  return builder.emit({Op::load_part, {DType::f32, 4}, {address.id, number}}, false);
}

void order(Builder& builder, Op op, int immediate, std::span<const Variable> variables) {
  emit_on(builder, {op, {}, {}, immediate}, variables);
}

}  // namespace treadle::kernel
