#include "lockstep/tallies.h"

#include <set>

namespace treadle::lockstep {
namespace {

using namespace kernel;

constexpr int kTallied = 1024;
/// Elements are cleared and scanned this many at a time.
constexpr int kGroup = 16;

Value same_bits(Value a, Value b) {
  const DType bits = bit_width(a.dtype()) == 32 ? DType::u32 : DType::u64;
  return a.builder->map(Fn::equal, {bitcast(a, bits), bitcast(b, bits)});
}

}  // namespace

Value update_unshared(ThreadBuilder& out, Atomic kind, MemoryRef memory, Value offset, Value value,
                      Value expected) {
  const Value old = out.load_at(memory, offset, out.always());
  if (kind == Atomic::compare_exchange) {
    value = select(same_bits(old, expected), value, old);
  } else if (kind != Atomic::exchange) {
    value = out.map(function_of(kind), {old, value});
  }
  out.store_at(memory, offset, out.always(), value);
  return old;
}

Value neutral(Builder& out, Atomic kind, DType dtype) {
  if (kind == Atomic::add && is_float(dtype)) return out.constant(dtype, -0.0);
  return out.constant(Scalar::identity(function_of(kind), dtype));
}

Tallies::Tallies(const Kernel& kernel, ThreadBuilder& out) : out_(out) {
  std::map<int, Atomic> kinds;
  std::set<int> observed;
  for (const Instruction& in : kernel.instructions) {
    for (const Id operand : in.operands) observed.insert(kernel[operand].memory);
    if (in.memory < 0) continue;
    const auto kind = in.op == Op::atomic ? static_cast<Atomic>(in.immediate) : Atomic::exchange;
    if (kinds.emplace(in.memory, kind).first->second != kind || kind >= Atomic::exchange)
      observed.insert(in.memory);
  }
  for (const auto& [id, kind] : kinds) {
    const Memory& memory = kernel.memories[id];
    if (memory.kind != Memory::Kind::output || observed.contains(id)) continue;
    tallies_.emplace(id, Tally{kind, out.static_array(memory.dtype, kTallied)});
  }
}

/// Visits the first element of each group, if this is the batch's first (0) or last (1) workgroup.
void Tallies::at_batch_end(
    int end, const std::function<void(MemoryRef, const Tally&, const Dim&)>& visit) const {
  if (tallies_.empty()) return;
  const Value workgroup = out_.emit({Op::workgroup, {DType::i64}}, true);
  const Value outermost = out_.emit({Op::batch, {DType::i64}, {}, end}, true);
  out_.branch(out_.map(Fn::equal, {workgroup, outermost}), [&] {
    out_.loop(kTallied / kGroup, [&](const Dim& group) {
      for (const auto& [id, tally] : tallies_) visit({id}, tally, group * kGroup);
    });
  });
}

void Tallies::open() const {
  at_batch_end(0, [&](MemoryRef buffer, const Tally& tally, const Dim& first) {
    out_.store(tally.own, first + out_.lane(kGroup), out_.always(),
               neutral(out_, tally.kind, out_[buffer].dtype));
  });
}

void Tallies::close() const {
  at_batch_end(1, [&](MemoryRef buffer, const Tally& tally, const Dim& first) {
    // An element that nothing has changed may lie past the buffer's end.
    const auto changed = [&](const Dim& index) {
      return ~same_bits(out_.load(tally.own, index, out_.always()),
                        neutral(out_, tally.kind, out_[buffer].dtype));
    };
    out_.branch(any(changed(first + out_.lane(kGroup))), [&] {
      out_.loop(kGroup, [&](const Dim& i) {
        out_.branch(changed(first + i), [&] {
          const Value value = out_.load(tally.own, first + i, out_.always());
          out_.atomic(tally.kind, buffer, out_.value(first + i), out_.always(), value);
        });
      });
    });
  });
}

void Tallies::update(MemoryRef buffer, Value offset, Value value) const {
  const Tally& tally = tallies_.at(buffer.id);
  out_.branch(
      offset < offset.like(kTallied),
      [&] { update_unshared(out_, tally.kind, tally.own, offset, value, value); },
      [&] { out_.atomic(tally.kind, buffer, offset, out_.always(), value); });
}

}  // namespace treadle::lockstep
