#include "kernel/replay.h"

namespace treadle::kernel {
namespace {

class Replayer {
 public:
  Replayer(Builder& builder, const Launch& launch, const Replay& around)
      : b_(builder),
        kernel_(launch.kernel),
        scratch_(around.scratch),
        count_(builder.value(around.bind(launch.workgroups))),
        values_(kernel_.instructions.size()) {
    for (const Dim& scalar : launch.scalars) scalars_.push_back(b_.value(around.bind(scalar)));
    for (const Memory& memory : kernel_.memories) {
      const std::int64_t count =
          ceil_div(kernel_.workgroup_bytes, byte_width(memory.dtype)).value();
      memories_.push_back(memory.kind == Memory::Kind::workgroup
                              ? b_.overlay(around.scratch, memory.dtype, count)
                              : around.buffer(launch.buffers[memory.position], memory));
    }
  }

  void run() {
    // As for any launch, by the rule in codegen/llvm_abi.h.
    if (kernel_.workgroup_bytes > 0)
      b_.store(b_.overlay(scratch_, DType::i64, 1), 0, b_.always(), b_.constant(DType::i64, 0));
    const auto run_one = [&](Value number) {
      workgroup_ = number;
      copy(kernel_.body);
    };
    b_.count_to(count_, run_one, kReplayed);
  }

 private:
  void copy(const Block& block) {
    for (const Id id : block) copy(id, kernel_[id]);
  }

  void copy(Id id, const Instruction& in) {
    const auto first = [&] { return values_[in.operands[0]]; };
    const auto body = [&] { copy(in.body); };
    const auto step = [&](Value counter) {
      values_[id] = counter;
      body();
    };
    switch (in.op) {
      case Op::loop: b_.count_to(first(), step, static_cast<int>(in.immediate)); break;
      case Op::repeat: b_.repeat({first()}, body); break;
      case Op::branch: b_.branch(first(), body, [&] { copy(in.otherwise); }); break;
      case Op::argument: values_[id] = scalars_[in.immediate]; break;
      case Op::workgroup: values_[id] = workgroup_; break;
      case Op::batch:
        values_[id] = in.immediate == 0 ? count_.like(0) : count_ - count_.like(1);
        break;
      default: values_[id] = b_.emit(renamed(in), in.op == Op::constant);
    }
  }

  Instruction renamed(Instruction in) {
    for (Id& operand : in.operands) operand = values_[operand].id;
    if (in.memory < 0) return in;
    const Memory& memory = kernel_.memories[in.memory];
    in.memory = memories_[in.memory].id;
    if (memory.kind == Memory::Kind::workgroup) {
      const Value offset{&b_, in.operands[0]};
      const std::int64_t start = memory.position / byte_width(memory.dtype);
      in.operands[0] = (offset + b_.constant(offset.dtype(), start)).id;
    }
    return in;
  }

  Builder& b_;
  const Kernel& kernel_;
  MemoryRef scratch_;
  Value count_;
  Value workgroup_;
  std::vector<Value> values_;  ///< By instruction of the launch.
  std::vector<Value> scalars_;
  std::vector<MemoryRef> memories_;
};

}  // namespace

void replay(Builder& builder, const Launch& launch, const Replay& around) {
  Replayer(builder, launch, around).run();
}

}  // namespace treadle::kernel
