// Prints lane IR as LLVM IR for a CPU.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "codegen/llvm_abi.h"
#include "codegen/llvm_loops.h"
#include "codegen/llvm_printer.h"
#include "codegen/llvm_word_dot.h"
#include "codegen/print.h"
#include "device/device.h"
#include "kernel/lines.h"
#include "kernel/replay.h"

namespace treadle::llvm_ir {
namespace {

constexpr int kAvx2Bytes = 32;

using kernel::Id;
using kernel::Instruction;
using kernel::kLineBytes;
using kernel::Memory;
using kernel::Op;

/// The narrowest vector that x86 rounds to bf16 as it is.
constexpr int kFewestRounded = 8;

/// Prints a kernel as a loop over workgroups, and an entry point that unpacks its arguments. They
/// are two functions because only parameters can be `noalias`.
class CpuPrinter final : Printer {
 public:
  CpuPrinter(const kernel::Kernel& kernel, const Target& target)
      : Printer(kernel, 1), target_(target), hidden_(kernel) {}

  std::string module() {
    const Operand first = out_.cast({{DType::i64}, "%first"}, kernel_.index_type);
    const Operand end = out_.cast({{DType::i64}, "%end"}, kernel_.index_type);
    loop(first, end, 1, [&](const Operand& workgroup) {
      workgroup_ = hidden_.hides_counter(kernel_.body) ? hide(workgroup) : workgroup;
      print_block(kernel_.body);
    });
    if (std::ranges::any_of(kernel_.memories, &Memory::streamed)) out_.line("fence seq_cst");
    return cat("@zero = private constant [512 x i8] zeroinitializer, align 64\n\n",
               "define internal void @workgroups(", parameters(), ") noinline nounwind ",
               definition(), entry_point(), declarations());
  }

 private:
  std::string parameters() const {
    std::string text;
    for (int i = 0; i < kernel_.buffer_count; ++i) text += cat("ptr noalias %buffer", i, ", ");
    for (int i = 0; i < kernel_.scalar_count; ++i) text += cat("i64 %scalar", i, ", ");
    return cat(text, "ptr noalias align ", kWorkgroupAlignment, " %memory, i64 %first, i64 %end");
  }

  std::string entry_point() const {
    Writer out;
    for (int i = 0; i < kernel_.buffer_count + kernel_.scalar_count; ++i) {
      const int scalar = i - kernel_.buffer_count;
      out.line(
          scalar < 0 ? cat("%buffer", i, " = load ptr") : cat("%scalar", scalar, " = load i64"),
          ", ptr ", out.assign("getelementptr i64, ptr %arguments, i64 ", i));
    }
    if (kernel_.flushes) out.line("%mode = call i64 @", kStartFlushing, "()");
    out.line("call void @workgroups(", parameters(), ')');
    if (kernel_.flushes) out.line("call void @", kStopFlushing, "(i64 %mode)");
    return cat("declare i64 @", kStartFlushing, "()\ndeclare void @", kStopFlushing, "(i64)\n",
               "define void @", kEntryPoint,
               "(ptr %arguments, ptr %memory, i64 %first, i64 %end) nounwind {\n", out.body(),
               "  ret void\n}\n\n");
  }

  Operand print(Id id, const Instruction& instruction, std::span<const Operand> in) override {
    const Type type = instruction.type;
    if (hidden_.hides_start(id)) return out_.binary("add", hide(in[0]), in[1]);
    switch (instruction.op) {
      case Op::workgroup: return workgroup_;
      case Op::batch:
        return instruction.immediate == 0 ? Operand{type, "%first"}
                                          : out_.emit(type, "sub i64 %end, 1");
      case Op::thread: return constant({type.dtype});
      case Op::any: return any(in[0]);
      case Op::word_dot:
        if (const auto sum = x86_word_dot(out_, in, instruction.immediate, target_)) return *sum;
        return Printer::print(id, instruction, in);
      case Op::cast:
        if (target_.bf16_dot && type.dtype == DType::bf16 && type.lanes >= kFewestRounded)
          return x86_round_to_bf16(out_, out_.cast(in[0], DType::f32));
        return Printer::print(id, instruction, in);
      case Op::load: return out_.cast(load(instruction, in[0], in[1]), type.dtype);
      case Op::atomic: return atomic(instruction, in);
      case Op::store:
        store_by_registers(instruction, in[0], in[1],
                           out_.cast(in[2], storage_type(in[2].type.dtype)));
        return {};
      case Op::prefetch: prefetch(instruction, in[0]); return {};
      case Op::observe:
        return out_.emit(instruction.type, "load atomic i64, ", address(instruction, in[0]),
                         " acquire, align 8");
      case Op::announce:
        ensure(is_always(in[1]), "an announcement on a CPU has no mask");
        out_.line("store atomic ", in[2], ", ", address(instruction, in[0]), " release, align 8");
        return {};
      case Op::loop:
        if (instruction.immediate != kernel::kReplayed) return Printer::print(id, instruction, in);
        outline(id, parameters(), [&] { Printer::print(id, instruction, in); });
        return {};
      case Op::barrier: return {};
      default: return Printer::print(id, instruction, in);
    }
  }

  Operand counter_in(const Instruction& loop, const Operand& counter) override {
    return loop.immediate <= 1 && hidden_.hides_counter(loop.body) ? hide(counter) : counter;
  }

  Operand hide(const Operand& integer) {
    return out_.emit(integer.type, "call ", spell(integer.type), R"( asm "", "=r,0"()", integer,
                     ") nounwind willreturn memory(none)");
  }

  /// A line that will be written is taken from the cores that read it last.
  void prefetch(const Instruction& hint, const Operand& offset) {
    const kernel::Memory& memory = kernel_.memories[hint.memory];
    if (memory.streamed) return;
    out_.line("call void @llvm.prefetch.p0(", address(hint, offset), ", i32 ",
              memory.kind == kernel::Memory::Kind::output ? 1 : 0, ", i32 ",
              std::clamp<std::int64_t>(4 - hint.immediate, 0, 3), ", i32 1)");
  }

  Operand any(const Operand& mask) {
    if (mask.type.lanes == 1) return mask;
    return out_.emit({}, "call i1 @llvm.vector.reduce.or.", mangle(mask.type), '(', mask, ')');
  }

  /// A pointer or a vector of them, with its type. It need not lie in the memory.
  std::string address(const Instruction& access, const Operand& offset, bool aligned = false) {
    const Memory& memory = kernel_.memories[access.memory];
    const std::string base =
        memory.kind == Memory::Kind::workgroup
            ? out_.assign("getelementptr i8, ptr %memory, i64 ", memory.position)
            : cat("%buffer", memory.position);
    return cat(offset.type.lanes == 1 ? "ptr " : cat('<', offset.type.lanes, " x ptr> "),
               aligned ? cat("align ", byte_width(memory.dtype), ' ') : "",
               out_.assign("getelementptr ", spell({storage_type(memory.dtype)}), ", ptr ", base,
                           ", ", offset));
  }

  Operand load(const Instruction& access, const Operand& offset, const Operand& mask) {
    const Type type{storage_type(access.type.dtype), access.type.lanes};
    const bool gathers = offset.type.lanes > 1;
    if (gathers || (mask.type.lanes > 1 && !is_always(mask))) {
      const Operand lanes = out_.splat(mask, type.lanes);
      const bool may_be_cut = !gathers && target_.vector_bytes == kAvx2Bytes &&
                              type.lanes * byte_width(type.dtype) > kAvx2Bytes;
      return out_.emit(type, "call ", spell(type), " @llvm.masked.", gathers ? "gather." : "load.",
                       mangle(type), gathers ? cat(".v", type.lanes, "p0(") : ".p0(",
                       address(access, offset, true), ", ", may_be_cut ? disguise(lanes) : lanes,
                       ", ", constant({type.dtype}, type.lanes), ')');
    }
    // A masked load is very slow where the memory that it skips is not mapped, as padding may be.
    std::string from = address(access, offset);
    if (!is_always(mask))
      from = cat("ptr ", out_.assign("select ", mask, ", ", from, ", ptr @zero"));
    return out_.emit(type, "load ", spell(type), ", ", from, ", align ", byte_width(type.dtype));
  }

  /// `mask`, in a form that LLVM cannot fold. When LLVM 22 knows that a masked store of truncated
  /// integers has only one lane on, it writes that lane at its old width, over its neighbours. When
  /// it cuts a load for AVX2 and finds all lanes of one register off, it reads them all.
  Operand disguise(const Operand& mask) {
    const Operand never = out_.emit({}, "icmp slt i64 %first, 0");
    return out_.binary("xor", mask, out_.splat(never, mask.type.lanes));
  }

  /// Before AVX-512, AMD's cores take ten times as long for a store with a mask, and most registers
  /// of a row need none.
  void store_by_registers(const Instruction& access, const Operand& offset, const Operand& mask,
                          const Operand& value) {
    const int lanes = std::min(target_.vector_bytes / 4, value.type.lanes);
    if (target_.vector_bytes > kAvx2Bytes || offset.type.lanes > 1 || mask.type.lanes == 1 ||
        value.type.lanes % lanes != 0) {
      return store(access, offset, mask, value);
    }
    std::vector<int> picks(lanes);
    for (int first = 0; first < value.type.lanes; first += lanes) {
      std::iota(picks.begin(), picks.end(), first);
      const Operand on = out_.permute({mask}, picks);
      const Operand part = out_.permute({value}, picks);
      const Operand place =
          out_.binary("add", offset, constant(Scalar::of(offset.type.dtype, first)));
      const auto with_mask = [&] { branch(any(on), [&] { store(access, place, on, part); }); };
      const auto plainly = [&] {
        out_.line("store ", part, ", ", address(access, place), ", align ",
                  byte_width(part.type.dtype));
      };
      branch(out_.emit({}, "call i1 @llvm.vector.reduce.and.", mangle(on.type), '(', on, ')'),
             plainly, with_mask);
    }
  }

  void store(const Instruction& access, const Operand& offset, const Operand& mask,
             const Operand& value) {
    const Type type = value.type;
    const bool scatters = offset.type.lanes > 1;
    if (scatters || mask.type.lanes > 1) {
      const Operand lanes = out_.splat(mask, type.lanes);
      const bool may_be_truncated = type.dtype != DType::f32 && bit_width(type.dtype) < 64;
      out_.line("call void @llvm.masked.", scatters ? "scatter." : "store.", mangle(type),
                scatters ? cat(".v", type.lanes, "p0(") : ".p0(", value, ", ",
                address(access, offset, true), ", ", may_be_truncated ? disguise(lanes) : lanes,
                ')');
    } else if (is_always(mask)) {
      store_whole(access, address(access, offset), value);
    } else {
      branch(mask, [&] { store(access, offset, constant({DType::boolean, 1}), value); });
    }
  }

  /// A part of a line is never streamed, since memory would have to merge it with the rest.
  void store_whole(const Instruction& access, const std::string& place, const Operand& value) {
    const int size = byte_width(value.type.dtype);
    const auto plainly = [&] { out_.line("store ", value, ", ", place, ", align ", size); };
    if (!kernel_.memories[access.memory].streamed || !covers_lines(access)) return plainly();
    const Operand start = out_.emit({DType::i64}, "ptrtoint ptr %buffer",
                                    kernel_.memories[access.memory].position, " to i64");
    const Operand within = out_.emit({DType::i64}, "and ", start, ", ", kLineBytes - 1);
    const auto past_the_caches = [&] {
      out_.line("store ", value, ", ", place, ", align ", kLineBytes, ", !nontemporal !{i32 1}");
    };
    branch(out_.emit({}, "icmp eq ", within, ", 0"), past_the_caches, plainly);
  }

  Operand atomic(const Instruction& access, std::span<const Operand> in) {
    using enum kernel::Atomic;
    ensure(is_always(in[1]), "an atomic update on a CPU has no mask");
    const auto kind = static_cast<kernel::Atomic>(access.immediate);
    const DType dtype = access.type.dtype;
    const std::string place = address(access, in[0]);
    if (kind == compare_exchange) {
      const Type bits{bit_width(dtype) == 32 ? DType::u32 : DType::u64};
      const Operand expected = out_.convert("bitcast", in[3], bits.dtype);
      const Operand value = out_.convert("bitcast", in[2], bits.dtype);
      const std::string pair =
          out_.assign("cmpxchg ", place, ", ", expected, ", ", value, " monotonic monotonic");
      return out_.convert(
          "bitcast", out_.emit(bits, "extractvalue {", spell(bits), ", i1} ", pair, ", 0"), dtype);
    }
    return out_.emit(access.type, "atomicrmw ", update_name(kind, dtype), ' ', place, ", ", in[2],
                     " monotonic");
  }

  const Target& target_;
  HiddenIntegers hidden_;
  Operand workgroup_;
};

}  // namespace
}  // namespace treadle::llvm_ir

namespace treadle {

std::string print_llvm(const kernel::Kernel& kernel, const Target& target) {
  ensure(kernel.threads == 1, "a CPU workgroup is one thread");
  return llvm_ir::CpuPrinter(kernel, target).module();
}

}  // namespace treadle
