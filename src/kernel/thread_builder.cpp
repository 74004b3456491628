#include "kernel/thread_builder.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace treadle::kernel {
namespace {

constexpr int kArrayAlignment = 64;
/// Loops of up to this many steps are unrolled whole.
constexpr std::int64_t kMostUnrolled = 32;

/// Each escape adds a level of blocks, through which `guard_rest` recurses.
constexpr int kMostEscapes = 4096;

DType unsigned_like(DType dtype) { return find_dtype('u', bit_width(dtype)).value_or(DType::u8); }

}  // namespace

ThreadBuilder::ThreadBuilder(std::array<int, 3> shape, Grid grid)
    : Builder(DType::i64), grid_(grid) {
  kernel_.shape = shape;
  kernel_.threads = shape[0] * shape[1] * shape[2];
  // Their divisions are done once, at the top.
  for (int axis = 0; axis < 3; ++axis) workgroup_id(axis);
}

Value ThreadBuilder::coordinate(Coordinate which) {
  const int axis = static_cast<int>(which) - static_cast<int>(Coordinate::x);
  if (axis >= 0 && axis < 3 && kernel_.shape.at(axis) == 1) return constant(DType::i32, 0);
  return emit({Op::thread, {DType::i32}, {}, static_cast<int>(which)}, true);
}

Value ThreadBuilder::argument(int number) {
  return emit({Op::argument, {DType::i64}, {}, number}, true);
}

/// The mask changes nothing, but tells every later analysis the range.
Value ThreadBuilder::bounded_argument(int number, DType dtype, int bits) {
  return cast(argument(number), dtype) & constant(dtype, (std::int64_t{1} << bits) - 1);
}

Value ThreadBuilder::workgroup_count(int axis) { return bounded_argument(axis, DType::i32, 31); }

Value ThreadBuilder::dynamic_bytes() {
  return bounded_argument(kDynamicBytesScalar, DType::i32, 31);
}

Value ThreadBuilder::workgroup_id(int axis) {
  if (grid_ == Grid::solid) return emit({Op::workgroup, {DType::i32}, {}, axis}, true);
  const auto count = [&](int i) { return cast(workgroup_count(i), DType::u64); };
  Value id = bitcast(emit({Op::workgroup, {DType::i64}}, true), DType::u64);
  for (int i = 0; i < axis; ++i) id = id / count(i);
  return cast(map(Fn::rem, {id, count(axis)}), DType::i32) & constant(DType::i32, kMostWorkgroups);
}

MemoryRef ThreadBuilder::next_buffer(Memory::Kind kind, DType dtype) {
  return buffer(static_cast<int>(tags_.size()), kind, dtype);
}

Value ThreadBuilder::next_scalar(DType dtype) {
  const Value bits = argument(scalar_count_++);
  return is_float(dtype) ? bitcast(cast(bits, unsigned_like(dtype)), dtype) : cast(bits, dtype);
}

Value ThreadBuilder::next_size() { return bounded_argument(scalar_count_++, DType::i64, 48); }

MemoryRef ThreadBuilder::static_array(DType dtype, std::int64_t count) {
  const MemoryRef array = workgroup_memory(dtype, count, kArrayAlignment);
  kernel_.memories[array.id].count = count;
  return array;
}

MemoryRef ThreadBuilder::dynamic_array(DType dtype) {
  kernel_.memories.push_back({Memory::Kind::workgroup, dtype, 0, Memory::kDynamic});
  return {static_cast<int>(kernel_.memories.size()) - 1};
}

Instruction ThreadBuilder::access_at(Op op, MemoryRef memory, Value offset, Value mask) {
  ensure(is_integer(offset.dtype()) && mask.type() == Type{}, "an access is ill typed");
  if (offset.dtype() != DType::i32) offset = cast(offset, DType::i64);
  return {op, {(*this)[memory].dtype}, {offset.id, mask.id}, 1, memory.id};
}

Value ThreadBuilder::load_at(MemoryRef memory, Value offset, Value mask) {
  return emit(access_at(Op::load, memory, offset, mask),
              (*this)[memory].kind == Memory::Kind::input);
}

void ThreadBuilder::store_at(MemoryRef memory, Value offset, Value mask, Value value) {
  ensure(value.dtype() == (*this)[memory].dtype, "a store does not convert");
  Instruction instruction = access_at(Op::store, memory, offset, mask);
  instruction.operands.push_back(value.id);
  emit(std::move(instruction), false);
}

Value ThreadBuilder::atomic(Atomic kind, MemoryRef memory, Value offset, Value mask, Value value,
                            std::optional<Value> expected) {
  const DType dtype = (*this)[memory].dtype;
  ensure(value.dtype() == dtype && bit_width(dtype) >= 32 &&
             (kind >= Atomic::exchange || accepts(function_of(kind), dtype)) &&
             expected.has_value() == (kind == Atomic::compare_exchange),
         "an atomic update is ill typed");
  Instruction instruction = access_at(Op::atomic, memory, offset, mask);
  instruction.immediate = static_cast<int>(kind);
  instruction.operands.push_back(value.id);
  if (expected) instruction.operands.push_back(expected->id);
  return emit(std::move(instruction), false);
}

void ThreadBuilder::loop_while(const std::function<Value()>& test,
                               const std::function<void()>& body) {
  const Variable again = variable(test());
  repeat(again, [&] {
    body();
    again.set(test());
  });
}

void ThreadBuilder::loop_over(Value first, Value end, Value step,
                              const std::function<void(Value)>& body) {
  const DType dtype = first.dtype();
  const auto small = [](Value value) -> std::optional<std::int64_t> {
    const auto known = value.constant();
    if (!known || std::abs(known->to_double()) >= 0x1p30) return std::nullopt;
    return known->to_int();
  };
  const auto from = small(first);
  const auto to = small(end);
  const auto by = small(step);
  if (from && to && by > 0) {
    const std::int64_t count = (*to - *from + *by - 1) / *by;
    const auto numbered = [&](Value i) { body(first + cast(i, dtype) * step); };
    const int unroll = count <= kMostUnrolled ? static_cast<int>(count) : 0;
    if (count > 0) count_to(constant(DType::i32, count), numbered, unroll);
  } else if (from == 0 && by == 1 && is_signed(dtype)) {
    count_to(end, body, 0);
  } else {
    const Variable counter = variable(first);
    const Variable again = variable(first < end);
    repeat(again, [&] {
      const Value now = counter.get();
      emit({Op::assume, {}, {((first <= now) & (now < end)).id}}, false);
      body(now);
      const Value next = now + step;
      counter.set(next);
      // A step past the type's largest value ends the loop too.
      again.set((next < end) & (now < next));
    });
  }
}

void ThreadBuilder::escapable(const std::function<void(Variable)>& body) {
  const Variable flag = variable(constant(DType::boolean, 0));
  Block block = nested([&] { body(flag); });
  guard_rest(block, flag);
  std::ranges::copy(block, std::back_inserter(scopes_.back().block));
}

void ThreadBuilder::escape(Variable flag) {
  if (++escapes_ > kMostEscapes) {
    fail(ErrorKind::unsupported, "a kernel has more than the limit of ", kMostEscapes,
         " breaks, continues and returns. Use a traced loop for what repeats");
  }
  flag.set(always());
}

void ThreadBuilder::append(Block& block, const std::function<void()>& more) {
  std::ranges::copy(nested(more), std::back_inserter(block));
}

/// Puts what follows each escape under a test of its flag, and says whether there was any.
bool ThreadBuilder::guard_rest(Block& block, Variable flag) {
  Block rest;  // Backwards.
  bool escapes = false;
  for (const Id id : std::views::reverse(block)) {
    Block body = std::move(kernel_.instructions[id].body);
    Block otherwise = std::move(kernel_.instructions[id].otherwise);
    const bool in_body = guard_rest(body, flag);
    const bool in_otherwise = guard_rest(otherwise, flag);
    Instruction& instruction = kernel_.instructions[id];
    instruction.body = std::move(body);
    instruction.otherwise = std::move(otherwise);
    const Op op = instruction.op;
    if (!in_body && !in_otherwise &&
        (op != Op::write || instruction.operands[0] != flag.declaration.id)) {
      rest.push_back(id);
      continue;
    }
    escapes = true;
    Block here;
    if (op == Op::loop || op == Op::repeat) {
      end_early(id, flag, here);
    } else {
      here.push_back(id);
    }
    if (!rest.empty()) {
      append(here, [&] {
        const Id stays = (~flag.get()).id;
        emit({.op = Op::branch, .operands = {stays}, .body = {rest.rbegin(), rest.rend()}}, false);
      });
    }
    rest.assign(here.rbegin(), here.rend());
  }
  block.assign(rest.rbegin(), rest.rend());
  return escapes;
}

/// Adds to `block` a form of `loop` that stops once `flag` is set.
void ThreadBuilder::end_early(Id loop, Variable flag, Block& block) {
  Block body = std::move(kernel_.instructions[loop].body);
  const Value operand{this, kernel_[loop].operands[0]};
  if (kernel_[loop].op == Op::repeat) {
    const Variable again{operand};
    append(body, [&] { again.set(~flag.get() & again.get()); });
    kernel_.instructions[loop].body = std::move(body);
    block.push_back(loop);
    return;
  }
  append(block, [&] {
    const Variable counter = variable(operand.like(0));
    const Variable again = variable(operand.like(0) < operand);
    kernel_.instructions[loop] = {Op::read, operand.type(), {counter.declaration.id}};
    body.insert(body.begin(), loop);
    append(body, [&] {
      const Value next = Value{this, loop} + operand.like(1);
      counter.set(next);
      again.set(~flag.get() & (next < operand));
    });
    emit({.op = Op::repeat, .operands = {again.declaration.id}, .body = std::move(body)}, false);
  });
}

Value ThreadBuilder::shuffle(Value value, Value member) {
  return emit({Op::shuffle, value.type(), {value.id, cast(member, DType::i32).id}}, false);
}

Value ThreadBuilder::subgroup_reduce(Fn fn, Value value) {
  const Value width = coordinate(Coordinate::width);
  const Variable total = variable(cast(value, compute_type(value.dtype())));
  const bool whole = kernel_.threads % kWidestSubgroup == 0;
  for (int distance = kWidestSubgroup / 2; distance > 0; distance /= 2) {
    branch(width.like(distance) < width, [&] {
      const Value mine = total.get();
      const Value both = map(fn, {mine, shuffle_xor(mine, distance)});
      // In a short subgroup some have no partner, and only the first is sure to meet all the rest.
      const Value partner = coordinate(Coordinate::flat) ^ width.like(distance);
      total.set(whole ? both : select(partner < width.like(kernel_.threads), both, mine));
    });
  }
  return cast(whole ? total.get() : shuffle(total.get(), width.like(0)), value.dtype());
}

Value ThreadBuilder::ballot(Value condition) {
  const Value member = cast(coordinate(Coordinate::member), DType::u32);
  return subgroup_reduce(Fn::bit_or, map(Fn::shift_left, {cast(condition, DType::u32), member}));
}

Kernel ThreadBuilder::finish_threads() {
  Kernel kernel = finish().kernel;
  kernel.scalar_count = scalar_count_;
  kernel.workgroup_bytes = round_up(kernel.workgroup_bytes, kArrayAlignment).value();
  for (Memory& memory : kernel.memories) {
    if (memory.count == Memory::kDynamic) memory.position = kernel.workgroup_bytes;
  }
  return kernel;
}

}  // namespace treadle::kernel
