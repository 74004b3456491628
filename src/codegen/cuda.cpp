// Prints lane IR as CUDA C. A vector is one C value for each lane, and whole only in memory.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "codegen/cuda_order.h"
#include "codegen/cuda_ptx.h"
#include "codegen/print.h"
#include "device/device.h"

namespace treadle::cuda {
namespace {

using kernel::Block;
using kernel::Id;
using kernel::Kernel;
using kernel::Memory;
using kernel::Op;

std::string_view word_vector(int words) {
  if (words == 1) return "uint1";
  return words == 2 ? "uint2" : "uint4";
}

class Printer : Spelled {
 public:
  Printer(const Kernel& kernel, const Target& target) : Spelled(kernel), target_(target) {}

  std::string print() && {
    text_ = prelude();
    const auto is_atomic = [](const Instruction& in) { return in.op == Op::atomic; };
    if (std::ranges::any_of(kernel_.instructions, is_atomic)) text_ += atomics_prelude();
    signature();
    in_phases(kernel_.body);
    return std::move(text_) + "}\n";
  }

 private:
  void in_phases(const Block& body) {
    if (is_choice(kernel_, body)) {
      block({body.begin(), body.end() - 1});
      return branch(kernel_[body.back()], &Printer::in_phases);
    }
    const Phases phases = split_phases(kernel_, body);
    block(phases.early);
    if (!kernel_.standalone && !target_.architecture.starts_with("sm_8")) {
      // Releasing the next kernel before the wait lets a whole queue of them crowd the cores. That
      // pays only where they have weights to fetch meanwhile, as runs of thin products do.
      line(ptx(std::ranges::any_of(kernel_.memories, &Memory::streamed)
                   ? "griddepcontrol.launch_dependents; griddepcontrol.wait;"
                   : "griddepcontrol.wait; griddepcontrol.launch_dependents;"));
    }
    block(phases.late);
  }

  template <class... Parts>
  void line(const Parts&... parts) {
    text_.append(2 * depth_, ' ');
    text_ += cat(parts..., '\n');
  }

  void signature() {
    Expressions parameters;
    const char* buffer = kernel_.standalone ? "char* __restrict__ b" : "char* b";
    for (int i = 0; i < kernel_.buffer_count; ++i) parameters.push_back(cat(buffer, i));
    for (int i = 0; i < kernel_.scalar_count; ++i) parameters.push_back(cat("i64 s", i));
    const std::vector<BoxMap> maps = box_maps(kernel_);
    for (std::size_t i = 0; i < maps.size(); ++i)
      parameters.push_back(cat("const __grid_constant__ Map t", i));
    text_ += define_box_maps(maps);
    line("extern __shared__ __align__(1024) char shared[];");
    line("extern \"C\" __global__ void __launch_bounds__(", kernel_.threads,
         kernel_.residents > 0 ? cat(", ", kernel_.residents, ")") : ")",
         kernel_.parts > 1 ? cat(" __cluster_dims__(1, ", kernel_.parts, ", 1)") : "");
    line(kEntryPoint, "(", join(parameters, ", "), ") {");
    ++depth_;
    for (std::size_t i = 0; i < kernel_.memories.size(); ++i) {
      const Memory& memory = kernel_.memories[i];
      const std::string_view type = storage_name(memory.dtype);
      line(type, "* const m", i, " = (", type, "*)(",
           memory.kind == Memory::Kind::workgroup ? "shared + " : "b", memory.position, ");");
    }
    for (std::size_t i = 0; i < maps.size(); ++i) {
      Operands operands;
      operands.add("l", {cat("&t", i)});
      line("if (threadIdx.x == 0) ", operands.statement("prefetch.tensormap [%0];"));
    }
  }

  void block(const Block& ids) {
    for (const Id id : delay_stores(kernel_, ids)) instruction(id);
  }

  using Style = void (Printer::*)(const Block&);

  void nested(const Block& ids, Style style = &Printer::block) {
    ++depth_;
    (this->*style)(ids);
    --depth_;
  }

  std::string declare(DType dtype, const std::string& initial) {
    std::string name = cat("v", names_++);
    line(type_name(dtype), " ", name, initial.empty() ? "" : " = ", initial, ";");
    return name;
  }

  template <class Lane>
  Expressions each_lane(const Instruction& in, const Lane& lane) {
    Expressions lanes;
    for (int i = 0; i < in.type.lanes; ++i) lanes.push_back(declare(in.type.dtype, lane(i)));
    return lanes;
  }
  Expressions undefined(const Instruction& in) {
    return each_lane(in, [](int) { return ""; });
  }

  void instruction(Id id) {
    const Instruction& in = kernel_[id];
    switch (in.op) {
      case Op::store: return store(in);
      case Op::prefetch: {
        Operands operands;
        operands.add("l", {pointer(in, 0)});
        return line(operands.statement(in.immediate == 1 ? "prefetch.global.L1 [%0];"
                                                         : "prefetch.global.L2 [%0];"));
      }
      case Op::write:
        for (int i = 0; i < type_of(in, 0).lanes; ++i) {
          line(operand(in, 0, i), " = ", operand(in, 1, i), ";");
        }
        return;
      case Op::loop: return loop(id);
      case Op::repeat:
        line("while (", operand(in, 0), ") {");
        nested(in.body);
        return line("}");
      case Op::branch: return branch(in);
      case Op::atomic: values_[id] = {atomic(in)}; return;
      case Op::barrier: return line("__syncthreads();");
      default:
        if (has_effect(in.op)) return line(special_effect(in));
        values_[id] = value(in);
    }
  }

  Expressions value(const Instruction& in) {
    const DType dtype = in.type.dtype;
    const auto builtin = [&](const std::string& name) {
      return Expressions{reinterpret(name, DType::u64, dtype)};
    };
    switch (in.op) {
      case Op::constant: return Expressions(in.type.lanes, literal(in.scalar()));
      case Op::argument: return {cat("s", in.immediate)};
      case Op::workgroup: return builtin(cat("blockIdx.", static_cast<char>('x' + in.immediate)));
      case Op::part: return builtin("blockIdx.y");
      case Op::thread: return builtin(coordinate(static_cast<kernel::Coordinate>(in.immediate)));
      case Op::lanes: return each_lane(in, [](int i) { return cat(i); });
      case Op::map: return each_lane(in, [&](int i) { return map(in, i); });
      case Op::cast: return cast(in);
      case Op::bitcast:
        return each_lane(
            in, [&](int i) { return reinterpret(operand(in, 0, i), type_of(in, 0).dtype, dtype); });
      case Op::splat: return Expressions(in.type.lanes, operand(in, 0));
      case Op::permute: return permute(in);
      case Op::any: return {declare(dtype, join(values_[in.operands[0]], " | "))};
      case Op::word_dot:
        return each_lane(in, [&](int i) {
          return cat(in.immediate % 2 == 1 ? "dot_i8(" : "dot_u8(", operand(in, 0, i), ", ",
                     operand(in, 1, i), ", ", operand(in, 2, i), ")");
        });
      case Op::load: return load(in);
      case Op::variable: return undefined(in);
      case Op::read: return each_lane(in, [&](int i) { return operand(in, 0, i); });
      case Op::shuffle_xor:
        return each_lane(in, [&](int i) {
          return cat("__shfl_xor_sync(~0u, ", operand(in, 0, i), ", ", in.immediate, ")");
        });
      case Op::shuffle:
        return {
            declare(dtype, cat("__shfl_sync(~0u, ", operand(in, 0), ", ", operand(in, 1), ")"))};
      default: return special_value(in);
    }
  }

  std::string coordinate(kernel::Coordinate which) const {
    using enum kernel::Coordinate;
    const auto digit = [&](int unit, int count) {
      if (unit * count >= kernel_.threads) return cat("(threadIdx.x / ", unit, ")");
      return cat("(threadIdx.x / ", unit, " % ", count, ")");
    };
    const auto [columns, rows, layers] = kernel_.shape;
    switch (which) {
      case x: return digit(1, columns);
      case y: return digit(columns, rows);
      case z: return digit(columns * rows, layers);
      case member: return digit(1, target_.subgroup);
      case subgroup: return digit(target_.subgroup, kernel_.threads);
      case width: return cat(target_.subgroup);
      default: return "threadIdx.x";
    }
  }

  std::string atomic(const Instruction& in) {
    const std::string old = declare(in.type.dtype, "0");
    Expressions operands{pointer(in, 0), operand(in, 2)};
    if (in.operands.size() > 3) operands.push_back(operand(in, 3));
    line(guard(in, 0), old, " = ",
         update(static_cast<kernel::Atomic>(in.immediate), in.type.dtype, operands), ";");
    return old;
  }

  std::string map(const Instruction& in, int lane) const {
    Expressions operands;
    for (int i = 0; i < arity(in.fn()); ++i) operands.push_back(operand(in, i, lane));
    return call(in.fn(), kernel_[in.operands.back()].type.dtype, operands);
  }

  Expressions cast(const Instruction& in) {
    const DType to = in.type.dtype;
    // Conversions are slow, and this one rounds and saturates at once.
    if (const Instruction& from = kernel_[in.operands[0]]; to == DType::i8 && from.op == Op::map &&
                                                           from.fn() == Fn::round &&
                                                           from.type.dtype == DType::f32) {
      return each_lane(in, [&](int i) { return cat("round_to_i8(", operand(from, 0, i), ")"); });
    }
    if (compute_type(to) == to || in.type.lanes % 2 != 0) {
      return each_lane(in,
                       [&](int i) { return convert(operand(in, 0, i), type_of(in, 0).dtype, to); });
    }
    Expressions words;
    for (int i = 0; i < in.type.lanes; i += 2) {
      words.push_back(declare(
          DType::u32, cat("to_", to, "(", operand(in, 0, i), ", ", operand(in, 0, i + 1), ")")));
    }
    return from_words(words, to);
  }

  Expressions permute(const Instruction& in) const {
    const int width = type_of(in, 0).lanes;
    Expressions lanes;
    for (const int pick : in.picks) lanes.push_back(operand(in, pick / width, pick % width));
    return lanes;
  }

  void loop(Id id) {
    const Instruction& in = kernel_[id];
    const std::string counter = cat("i", id, "_");
    values_[id] = {counter};
    if (in.immediate > 0) line("#pragma unroll ", in.immediate);
    line("for (", type_name(in.type.dtype), " ", counter, " = 0; ", counter, " < ", operand(in, 0),
         "; ++", counter, ") {");
    nested(loads_first(kernel_, in.body));
    line("}");
  }

  void branch(const Instruction& in, Style style = &Printer::block) {
    line("if (", operand(in, 0), ") {");
    nested(in.body, style);
    if (!in.otherwise.empty()) {
      line("} else {");
      nested(in.otherwise, style);
    }
    line("}");
  }

  /// How many lanes one instruction of a load or store moves as words, or else 1.
  int lanes_at_once(const Instruction& in) const {
    if (type_of(in, 0).lanes > 1 || type_of(in, 1).lanes > 1) return 1;
    const int width = byte_width(in.type.dtype);
    const int lanes = std::gcd(std::gcd(static_cast<int>(in.immediate), in.type.lanes), 16 / width);
    return lanes * width >= 4 ? lanes : 1;
  }

  Expressions load(const Instruction& in) {
    const int step = lanes_at_once(in);
    const int count = step * byte_width(in.type.dtype) / 4;
    Expressions lanes;
    for (int i = 0; i < in.type.lanes; i += step) {
      const std::string name = cat("v", names_++);
      if (step == 1) {
        line(type_name(in.type.dtype), " ", name, " = 0; ", guard(in, i), name, " = *(",
             pointer(in, i), ");");
        lanes.push_back(name);
        continue;
      }
      const std::string_view type = word_vector(count);
      Expressions words{name + ".x", name + ".y", name + ".z", name + ".w"};
      words.resize(count);
      std::string read = cat(name, " = *(", type, "*)(", pointer(in, i), ");");
      if (kernel_.memories[in.memory].streamed && count == 4) {
        Operands operands;
        const std::string results = operands.add("=r", words);
        operands.add("l", {pointer(in, i)});
        read = operands.statement(cat("ld.global.cs.v4.u32 ", results, ", [%4];"), false);
      }
      line(type, " ", name, " = {}; ", guard(in, i), read);
      std::ranges::move(from_words(words, in.type.dtype), std::back_inserter(lanes));
    }
    return lanes;
  }

  void store(const Instruction& in) {
    const int step = lanes_at_once(in);
    for (int i = 0; i < in.type.lanes; i += step) {
      if (step == 1) {
        line(guard(in, i), "*(", pointer(in, i), ") = ", operand(in, 2, i), ";");
        continue;
      }
      const Expressions words =
          to_words(std::span(values_[in.operands[2]]).subspan(i, step), in.type.dtype);
      const std::string_view type = word_vector(static_cast<int>(words.size()));
      line(guard(in, i), "*(", type, "*)(", pointer(in, i), ") = make_", type, "(",
           join(words, ", "), ");");
    }
  }

  /// The results of instructions that only GPUs have.
  Expressions special_value(const Instruction& in) {
    if (in.op == Op::estimate) {
      const bool exp2 = static_cast<kernel::Estimate>(in.immediate) == kernel::Estimate::exp2;
      return each_lane(in, [&](int i) {
        return cat(exp2 ? "estimate_exp2(" : "estimate_reciprocal(", operand(in, 0, i), ")");
      });
    }
    if (in.op == Op::address) {
      const Memory& memory = kernel_.memories[in.memory];
      return {
          declare(DType::u32, cat("(u32)__cvta_generic_to_shared(shared) + ", memory.position,
                                  " + (u32)", operand(in, 0), " * ", byte_width(memory.dtype)))};
    }
    const Expressions lanes = undefined(in);
    Operands operands;
    if (in.op == Op::observe) {
      operands.add("=l", lanes);
      operands.add("l", {pointer(in, 0)});
      line(operands.statement(
          cat("ld.", in.immediate == 1 ? "acquire" : "relaxed", ".gpu.global.b64 %0, [%1];")));
      return lanes;
    }
    const std::string results = operands.add(in.op == Op::load_part ? "=f" : "=r", lanes);
    const std::string address = operands.add("r", {operand(in, 0)});
    if (in.op == Op::load_part) {
      const std::string part = operands.add("r", {cat("(u32)", operand(in, 1))});
      line(operands.statement(cat("{ .reg .b32 a; mapa.shared::cluster.u32 a, ", address, ", ",
                                  part, "; ld.shared::cluster.v4.f32 ", results, ", [a]; }")));
    } else {
      ensure(in.op == Op::load_matrices, "an instruction has no CUDA form");
      line(operands.statement(cat("ldmatrix.sync.aligned.m8n8.x", lanes.size(),
                                  in.immediate == 1 ? ".trans" : "", ".shared.b16 ", results, ", [",
                                  address, "];")));
    }
    return lanes;
  }

  const Target& target_;
  std::string text_;
  std::size_t depth_ = 0;
  int names_ = 0;
};

}  // namespace
}  // namespace treadle::cuda

namespace treadle {

std::string print_cuda(const kernel::Kernel& kernel, const Target& target) {
  return cuda::Printer(kernel, target).print();
}

}  // namespace treadle
