#include "kernel/builder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"

namespace treadle::kernel {
namespace {

std::uint64_t hash_of(const Instruction& instruction) {
  std::uint64_t hash = mix(static_cast<std::uint64_t>(instruction.op), instruction.immediate);
  hash = mix(hash, instruction.type.lanes * 16 + static_cast<int>(instruction.type.dtype));
  for (const Id operand : instruction.operands) hash = mix(hash, operand);
  return hash;
}

}  // namespace

Builder::Builder(DType index_type) : scopes_(1) { kernel_.index_type = index_type; }

Value Builder::emit(Instruction instruction, bool pure) {
  const auto id = static_cast<Id>(kernel_.instructions.size());
  // What depends on nothing stands at the top, where every scope sees it.
  Scope& scope = pure && instruction.operands.empty() ? scopes_.front() : scopes_.back();
  if (pure) {
    const std::uint64_t hash = hash_of(instruction);
    for (const Scope& visible : scopes_) {
      for (auto [it, end] = visible.pure.equal_range(hash); it != end; ++it) {
        if (kernel_[it->second] == instruction) return {this, it->second};
      }
    }
    scope.pure.emplace(hash, id);
  }
  scope.block.push_back(id);
  instruction.site = site_;
  kernel_.instructions.push_back(std::move(instruction));
  return {this, id};
}

Dim Builder::workgroups(const Dim& count, int threads) {
  workgroups_ = count;
  kernel_.threads = threads;
  thread_ = name(emit({Op::thread, {index_type()}}, true), {0, threads - 1});
  const std::int64_t last = std::max<std::int64_t>(count.range().max - 1, 0);
  return name(emit({Op::workgroup, {index_type()}}, true), {0, last});
}

void Builder::arrange(int parts, int residents, bool cooperative) {
  kernel_.cooperative = cooperative;
  kernel_.parts = parts;
  kernel_.residents = residents;
}

Value Builder::constant(Scalar scalar, int lanes) {
  return emit({Op::constant, {scalar.dtype, lanes}, {}, static_cast<std::int64_t>(scalar.bits)},
              true);
}

MemoryRef Builder::buffer(int tag, Memory::Kind kind, DType dtype) {
  const auto number = std::ranges::find(tags_, tag) - tags_.begin();
  if (number == std::ssize(tags_)) tags_.push_back(tag);
  const Memory memory{kind, dtype, number};
  const auto id = std::ranges::find(kernel_.memories, memory) - kernel_.memories.begin();
  if (id == std::ssize(kernel_.memories)) kernel_.memories.push_back(memory);
  return {static_cast<int>(id)};
}

MemoryRef Builder::workgroup_memory(DType dtype, std::int64_t count, int alignment) {
  const std::int64_t start = round_up(kernel_.workgroup_bytes, alignment).value();
  kernel_.workgroup_bytes = start + count * byte_width(dtype);
  kernel_.memories.push_back({Memory::Kind::workgroup, dtype, start});
  return {static_cast<int>(kernel_.memories.size()) - 1};
}

MemoryRef Builder::overlay(MemoryRef first, DType dtype, std::int64_t count) {
  const std::int64_t start = (*this)[first].position;
  kernel_.workgroup_bytes = std::max(kernel_.workgroup_bytes, start + count * byte_width(dtype));
  kernel_.memories.push_back({Memory::Kind::workgroup, dtype, start});
  return {static_cast<int>(kernel_.memories.size()) - 1};
}

Instruction Builder::access(Op op, MemoryRef memory, const Dim& offset, Value mask, int lanes) {
  if (lanes == 1 || mask.constant() || (*this)[mask].op == Op::splat) mask = any(mask);
  const Dim first = offset - lane(lanes);
  const bool consecutive = lanes_of(first) == 1;
  if (!consecutive) ++scattered_;
  constexpr std::int64_t kMostAlignment = 64;
  const std::int64_t alignment = consecutive ? std::gcd(first.divisor(), kMostAlignment) : 1;
  const Id position = value(consecutive ? first : offset).id;
  return {op, {(*this)[memory].dtype, lanes}, {position, mask.id}, alignment, memory.id};
}

Value Builder::load(MemoryRef memory, const Dim& offset, Value mask) {
  if (mask.is_false()) return constant((*this)[memory].dtype, 0);
  const Memory::Kind kind = (*this)[memory].kind;
  const Value loaded = emit(access(Op::load, memory, offset, mask, lanes_of(offset)),
                            kind == Memory::Kind::weight || kind == Memory::Kind::input);
  offsets_.try_emplace(loaded.id, offset);
  return loaded;
}

void Builder::store(MemoryRef memory, const Dim& offset, Value mask, Value value) {
  if (mask.is_false()) return;
  ensure(value.dtype() == (*this)[memory].dtype, "a store does not convert");
  const int lanes = lanes_of(offset);
  // An offset without a lane means that the other lanes are past the end of an axis of size 1.
  if (lanes == 1) {
    mask = slice(mask, 0, 1);
    value = slice(value, 0, 1);
  }
  Instruction instruction = access(Op::store, memory, offset, mask, lanes);
  instruction.operands.push_back(splat(value, lanes).id);
  offsets_.try_emplace(emit(std::move(instruction), false).id, offset);
}

void Builder::prefetch(MemoryRef memory, const Dim& offset, int level) {
  emit({Op::prefetch, {}, {value(offset).id}, level, memory.id}, false);
}

std::optional<Builder::Source> Builder::source_of(Value value) const {
  const auto found = offsets_.find(value.id);
  if (found == offsets_.end()) return std::nullopt;
  const Instruction& load = (*this)[value];
  return Source{{load.memory}, found->second, {value.builder, load.operands[1]}};
}

Variable Builder::variable(Value initial) {
  const Variable variable{emit({Op::variable, initial.type()}, false)};
  variable.set(initial);
  return variable;
}

Block Builder::nested(const std::function<void()>& body) {
  scopes_.emplace_back();
  if (body) body();
  Block block = std::move(scopes_.back().block);
  scopes_.pop_back();
  return block;
}

void Builder::loop(const Dim& count, const std::function<void(const Dim&)>& body, int unroll) {
  const std::int64_t most = count.range().max;
  if (most <= 0) return;
  if (most == 1) {
    branch(less(0, count), [&] { body(0); });
    return;
  }
  const auto numbered = [&](Value counter) { body(name(counter, {0, most - 1})); };
  count_to(value(count), numbered, unroll);
}

void Builder::count_to(Value count, const std::function<void(Value)>& body, int unroll) {
  const Value loop = emit({Op::loop, count.type(), {count.id}, unroll}, false);
  // The body may add constants to this scope, and they must come first.
  scopes_.back().block.pop_back();
  Block block = nested([&] { body(loop); });
  kernel_.instructions[loop.id].body = std::move(block);
  scopes_.back().block.push_back(loop.id);
}

void Builder::repeat(Variable again, const std::function<void()>& body) {
  Instruction instruction{Op::repeat, {}, {again.declaration.id}};
  instruction.body = nested(body);
  emit(std::move(instruction), false);
}

void Builder::branch(Value condition, const std::function<void()>& body,
                     const std::function<void()>& otherwise) {
  if (condition.constant()) {
    if (const auto& taken = condition.is_true() ? body : otherwise) taken();
    return;
  }
  ensure(condition.type() == Type{}, "a branch needs a scalar condition");
  Instruction instruction{Op::branch, {}, {condition.id}};
  instruction.body = nested(body);
  instruction.otherwise = nested(otherwise);
  emit(std::move(instruction), false);
}

Block Builder::record(const std::function<void()>& body) {
  const auto before = std::ssize(scopes_.back().block);
  body();
  return {scopes_.back().block.begin() + before, scopes_.back().block.end()};
}

void Builder::in_turns(int count, const std::function<void(int)>& body) {
  const std::size_t before = scopes_.back().block.size();
  std::vector<Block> bodies;
  bodies.reserve(count);
  for (int i = 0; i < count; ++i) bodies.push_back(record([&] { body(i); }));
  const std::span written = std::span(scopes_.back().block).subspan(before);
  const auto nests = [&](Id id) {
    return !kernel_[id].body.empty() || !kernel_[id].otherwise.empty();
  };
  if (std::ranges::any_of(written, nests)) return;

  // The first has all that they share, so they are lined up by their ends.
  std::unordered_map<Id, std::size_t> turns;
  for (const Block& own : bodies) {
    std::size_t turn = 0;
    for (std::size_t at = 0; at < own.size(); ++at) {
      turn = std::max(turn, written.size() - own.size() + at);
      for (const Id operand : kernel_[own[at]].operands) turn = std::max(turn, turns[operand]);
      turns[own[at]] = turn;
    }
  }
  std::ranges::stable_sort(written, {}, [&](Id id) { return turns[id]; });
}

void Builder::barrier() { emit({Op::barrier}, false); }

Value Builder::shuffle_xor(Value value, int distance) {
  return emit({Op::shuffle_xor, value.type(), {value.id}, distance}, false);
}

Launch Builder::finish() {
  kernel_.body = std::move(scopes_.front().block);
  kernel_.buffer_count = static_cast<int>(tags_.size());
  kernel_.scalar_count = static_cast<int>(scalars_.size());
  drop_unused(kernel_);
  return {std::move(kernel_), workgroups_, std::move(tags_), std::move(scalars_)};
}

}  // namespace treadle::kernel
