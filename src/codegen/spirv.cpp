// Prints lane IR as the LLVM IR that becomes a SPIR-V kernel. Vectors may have any length, since
// all but those of loads and stores are taken apart on the way.

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "codegen/llvm_abi.h"
#include "codegen/llvm_printer.h"
#include "codegen/print.h"
#include "device/device.h"

namespace treadle::llvm_ir {
namespace {

using kernel::Atomic;
using kernel::Id;
using kernel::Instruction;
using kernel::Memory;
using kernel::Op;

constexpr std::string_view kGlobal = "ptr addrspace(1)";
constexpr std::string_view kLocal = "ptr addrspace(3)";
constexpr std::string_view kConvergent = "nounwind convergent";
/// CLK_LOCAL_MEM_FENCE and CLK_GLOBAL_MEM_FENCE.
constexpr int kBothFences = 3;
constexpr int kNarrowestSubgroup = 8;

Operand word(std::int64_t value) { return constant(Scalar::of(DType::u32, value)); }
DType bits_of(DType dtype) { return bit_width(dtype) == 64 ? DType::u64 : DType::u32; }

/// A function of OpenCL C, by the mangled name under which LLVM knows it.
std::string callee(std::string_view result, std::string_view name,
                   std::span<const Operand> arguments) {
  std::string text = cat("spir_func ", result, " @_Z", name.size(), name);
  for (const Operand& argument : arguments) {
    const bool wide = bit_width(argument.type.dtype) == 64;
    text += is_float(argument.type.dtype) ? (wide ? 'd' : 'f') : (wide ? 'm' : 'j');
  }
  return text;
}

class SpirvPrinter final : Printer {
 public:
  SpirvPrinter(const kernel::Kernel& kernel, const Target& target)
      : Printer(kernel, 0), target_(target) {}

  std::string module() {
    std::vector<std::string> parameters = kernel_.standalone ? take_arguments() : load_arguments();
    if (std::ranges::count(kernel_.memories, Memory::Kind::workgroup, &Memory::kind) > 0) {
      parameters.push_back(cat(kLocal, " %memory"));
    }
    print_block(kernel_.body);
    std::string sizes = cat("!reqd_work_group_size !{i32 ", kernel_.threads, ", i32 1, i32 1} ");
    // The wider a subgroup, the fewer registers has each of its threads. So the driver chooses, as
    // far as shuffles allow. Coordinates are computed, and do not depend on its choice.
    if (reach_ > kNarrowestSubgroup)
      sizes += cat("!intel_reqd_sub_group_size !{i32 ", reach_, "} ");
    return cat("define spir_kernel void @", kernel_.standalone ? kEntryPoint : kRecordedEntryPoint,
               '(', join(parameters, ", "), ") ", sizes, definition(), declarations());
  }

 private:
  std::vector<std::string> take_arguments() const {
    std::vector<std::string> parameters;
    for (int i = 0; i < kernel_.buffer_count; ++i)
      parameters.push_back(cat(kGlobal, " %buffer", i));
    for (int i = 0; i < kernel_.scalar_count; ++i) parameters.push_back(cat("i64 %scalar", i));
    return parameters;
  }

  std::vector<std::string> load_arguments() {
    const auto argument = [&](int number) {
      const std::string place =
          out_.assign("getelementptr i64, ", kGlobal, " %arguments, i64 ", number);
      return cat("load i64, ", kGlobal, ' ', place, ", align 8");
    };
    for (int i = 0; i < kernel_.buffer_count; ++i) {
      out_.line("%buffer", i, " = inttoptr i64 ", out_.assign(argument(i)), " to ", kGlobal);
    }
    for (int i = 0; i < kernel_.scalar_count; ++i) {
      out_.line("%scalar", i, " = ", argument(kernel_.buffer_count + i));
    }
    return {cat(kGlobal, " %arguments")};
  }

  Operand print(Id id, const Instruction& instruction, std::span<const Operand> in) override {
    const DType dtype = instruction.type.dtype;
    const std::int64_t immediate = instruction.immediate;
    switch (instruction.op) {
      case Op::workgroup:
        return out_.cast(builtin(DType::u64, "get_group_id", std::array{word(immediate)}), dtype);
      case Op::thread:
        return out_.cast(coordinate(static_cast<kernel::Coordinate>(immediate)), dtype);
      case Op::map: return map(instruction.fn(), in);
      case Op::estimate: return estimate(static_cast<kernel::Estimate>(immediate), in[0]);
      case Op::any: return any(in[0]);
      case Op::load: return out_.cast(load(instruction, in[0], in[1]), dtype);
      case Op::store:
        store(instruction, in[0], in[1], out_.cast(in[2], storage_type(dtype)));
        return {};
      case Op::atomic:
        return guarded(in[1], instruction.type, [&] { return atomic(instruction, in); });
      case Op::shuffle_xor:
        reach_ = std::max<int>(reach_, 2 * std::bit_floor<unsigned>(immediate));
        return shuffle("intel_sub_group_shuffle_xor", in[0], word(immediate));
      case Op::shuffle:
        reach_ = target_.subgroup;
        return shuffle(
            "intel_sub_group_shuffle", in[0],
            out_.binary("and", out_.cast(in[1], DType::u32), word(target_.subgroup - 1)));
      case Op::barrier: {
        const std::array fences{word(kBothFences)};
        out_.line(out_.call(callee("void", "barrier", fences), fences, kConvergent));
        return {};
      }
      case Op::commit_copies:
      case Op::await_copies:  // There are no copies to wait for.
      case Op::prefetch:      // OpenCL's needs a valid address.
        return {};
      default: return Printer::print(id, instruction, in);
    }
  }

  Operand builtin(DType result, std::string_view name, std::span<const Operand> arguments,
                  std::string_view attributes = kPure) {
    return out_.emit({result},
                     out_.call(callee(spell({result}), name, arguments), arguments, attributes));
  }

  Operand maths(std::string_view name, std::span<const Operand> operands) {
    return out_.by_lane(operands, [&](auto arguments) {
      return builtin(arguments[0].type.dtype, name, arguments);
    });
  }

  Operand map(Fn fn, std::span<const Operand> in) {
    const DType dtype = in.back().type.dtype;
    if (is_transcendental(fn)) return maths(to_string(fn), in);
    if (fn == Fn::rem && is_float(dtype)) return maths("fmod", in);
    const bool logical = fn == Fn::bit_not || fn == Fn::bit_and || fn == Fn::bit_or ||
                         fn == Fn::bit_xor || fn == Fn::select;
    if (dtype != DType::boolean || logical) return out_.map(fn, in);
    // SPIR-V's booleans are not integers.
    std::vector<Operand> numbers;
    for (const Operand& operand : in) numbers.push_back(out_.cast(operand, DType::u32));
    return out_.cast(out_.map(fn, numbers), DType::boolean);
  }

  /// OpenCL's native functions promise no accuracy at all, so these are the ordinary ones.
  Operand estimate(kernel::Estimate function, const Operand& x) {
    if (function == kernel::Estimate::exp2) return maths("exp2", std::array{x});
    return out_.binary("fdiv", constant(Scalar::of(DType::f32, 1), x.type.lanes), x);
  }

  Operand any(const Operand& mask) {
    Operand result = out_.extract(mask, 0);
    for (int lane = 1; lane < mask.type.lanes; ++lane) {
      result = out_.binary("or", result, out_.extract(mask, lane));
    }
    return result;
  }

  Operand coordinate(kernel::Coordinate which) {
    using enum kernel::Coordinate;
    Operand number =
        out_.cast(builtin(DType::u64, "get_local_id", std::array{word(0)}), DType::u32);
    const auto digit = [&](int unit, int count) {
      const Operand quotient = out_.binary("udiv", number, word(unit));
      return unit * count >= kernel_.threads ? quotient
                                             : out_.binary("urem", quotient, word(count));
    };
    const auto [columns, rows, layers] = kernel_.shape;
    switch (which) {
      case x: return digit(1, columns);
      case y: return digit(columns, rows);
      case z: return digit(columns * rows, layers);
      case member: return digit(1, target_.subgroup);
      case subgroup: return digit(target_.subgroup, kernel_.threads);
      case width: return word(target_.subgroup);
      default: return number;
    }
  }

  /// Every type travels as an integer of 32 or 64 bits.
  Operand shuffle(std::string_view name, const Operand& value, const Operand& member) {
    const DType dtype = value.type.dtype;
    const bool narrow = bit_width(dtype) < 32;
    const Operand bits = out_.convert(narrow ? "zext" : "bitcast", value, bits_of(dtype));
    const Operand moved = out_.by_lane(std::array{bits}, [&](auto lane) {
      return builtin(bits.type.dtype, name, std::array{lane[0], member}, kConvergent);
    });
    if (dtype == DType::boolean) return out_.cast(moved, dtype);
    return out_.convert(narrow ? "trunc" : "bitcast", moved, dtype);
  }

  /// What `compute` gives if the scalar `mask` is on. Otherwise it does not run, and gives 0.
  Operand guarded(const Operand& mask, Type type, const std::function<Operand()>& compute) {
    if (is_always(mask)) return compute();
    const Operand result = variable(type);
    write(result, constant({type.dtype}, type.lanes));
    branch(mask, [&] { write(result, compute()); });
    return read(result);
  }

  void when(const Operand& mask, const std::function<void()>& body) {
    is_always(mask) ? body() : branch(mask, body);
  }

  /// The mask of one lane. A scalar stands for all.
  Operand lane_mask(const Operand& mask, int lane) {
    return is_always(mask) ? constant({DType::boolean, 1}) : out_.extract(mask, lane);
  }

  /// The address of one lane of an access, with its type. The offset is widened first, so that
  /// buffers may be larger than 4 GiB.
  std::string pointer(const Instruction& access, const Operand& offset, int lane, DType element) {
    const Memory& memory = kernel_.memories[access.memory];
    const bool local = memory.kind == Memory::Kind::workgroup;
    const std::string_view space = local ? kLocal : kGlobal;
    std::string address =
        local ? out_.assign("getelementptr i8, ", space, " %memory, i64 ", memory.position)
              : cat("%buffer", memory.position);
    const auto advance = [&](const auto& count) {
      address =
          out_.assign("getelementptr ", spell({element}), ", ", space, ' ', address, ", ", count);
    };
    advance(out_.cast(out_.extract(offset, lane), DType::i64));
    if (offset.type.lanes == 1 && lane > 0) advance(cat("i64 ", lane));
    return cat(space, ' ', address);
  }

  /// The most lanes of an access that are consecutive, aligned and under one mask.
  Type piece_of(const Instruction& access, const Operand& offset, const Operand& mask) const {
    const DType dtype = storage_type(access.type.dtype);
    if (offset.type.lanes > 1 || mask.type.lanes > 1) return {dtype};
    const int aligned = static_cast<int>(std::gcd(access.immediate, access.type.lanes));
    return {dtype, std::gcd(aligned, target_.vector_bytes / byte_width(dtype))};
  }

  Operand load(const Instruction& access, const Operand& offset, const Operand& mask) {
    const Type piece = piece_of(access, offset, mask);
    const auto fetch = [&](int lane) {
      return out_.emit(piece, "load ", spell(piece), ", ",
                       pointer(access, offset, lane, piece.dtype), ", align ",
                       piece.lanes * byte_width(piece.dtype));
    };
    std::vector<Operand> elements;
    for (int lane = 0; lane < access.type.lanes; lane += piece.lanes) {
      const Operand value = guarded(lane_mask(mask, lane), piece, [&] { return fetch(lane); });
      for (int i = 0; i < piece.lanes; ++i) elements.push_back(out_.extract(value, i));
    }
    return out_.assemble(elements);
  }

  void store(const Instruction& access, const Operand& offset, const Operand& mask,
             const Operand& value) {
    const Type piece = piece_of(access, offset, mask);
    std::vector<int> picks(piece.lanes);
    for (int lane = 0; lane < access.type.lanes; lane += piece.lanes) {
      std::iota(picks.begin(), picks.end(), lane);
      when(lane_mask(mask, lane), [&] {
        const Operand part = out_.permute({value}, picks);
        out_.line("store ", part, ", ", pointer(access, offset, lane, piece.dtype), ", align ",
                  piece.lanes * byte_width(piece.dtype));
      });
    }
  }

  /// Level Zero promises atomics only on integers, so floats are updated through their bits.
  Operand atomic(const Instruction& access, std::span<const Operand> in) {
    const auto kind = static_cast<Atomic>(access.immediate);
    const DType dtype = access.type.dtype;
    const Type bits{bits_of(dtype)};
    const std::string place = pointer(access, in[0], 0, bits.dtype);
    const std::string order =
        cat(" syncscope(\"", place.starts_with(kLocal) ? "workgroup" : "device", "\") monotonic");
    const auto as_bits = [&](const Operand& value) {
      return out_.convert("bitcast", value, bits.dtype);
    };
    const auto replace = [&](const Operand& expected, const Operand& value) {
      const std::string pair =
          out_.assign("cmpxchg ", place, ", ", expected, ", ", value, order, " monotonic");
      return out_.emit(bits, "extractvalue {", spell(bits), ", i1} ", pair, ", 0");
    };
    const Operand value = as_bits(in[2]);
    Operand held;
    if (kind == Atomic::compare_exchange) {
      held = replace(as_bits(in[3]), value);
    } else if (!is_float(dtype) || kind == Atomic::exchange) {
      held =
          out_.emit(bits, "atomicrmw ", update_name(kind, dtype), ' ', place, ", ", value, order);
    } else {
      const Operand seen = variable(bits);
      const Operand again = variable({});
      write(seen, out_.emit(bits, "atomicrmw or ", place, ", ", constant({bits.dtype}), order));
      write(again, constant({DType::boolean, 1}));
      repeat(again, [&] {
        const Operand old = read(seen);
        const Operand wanted =
            out_.map(function_of(kind), std::array{out_.convert("bitcast", old, dtype), in[2]});
        write(seen, replace(old, as_bits(wanted)));
        write(again, out_.compare("icmp ne", read(seen), old));
      });
      held = read(seen);
    }
    return out_.convert("bitcast", held, dtype);
  }

  const Target& target_;
  int reach_ = 1;  ///< How many neighbouring threads shuffles connect.
};

}  // namespace
}  // namespace treadle::llvm_ir

namespace treadle {

std::string print_spirv(const kernel::Kernel& kernel, const Target& target) {
  return llvm_ir::SpirvPrinter(kernel, target).module();
}

}  // namespace treadle
