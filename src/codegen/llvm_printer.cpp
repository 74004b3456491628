#include "codegen/llvm_printer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "codegen/llvm_word_dot.h"

namespace treadle::llvm_ir {

using kernel::Op;

namespace {

std::string braces(const std::string& variables, const std::string& instructions) {
  return cat("{\nentry:\n", variables, instructions, "  ret void\n}\n\n");
}

}  // namespace

bool is_always(const Operand& mask) {
  return mask.name == constant({DType::boolean, 1}, mask.type.lanes).name;
}

std::string update_name(kernel::Atomic kind, DType dtype) {
  using enum kernel::Atomic;
  constexpr std::array kNames{"add", "min", "max", "and", "or", "xor", "xchg"};
  const char* name = kNames.at(static_cast<std::size_t>(kind));
  const bool orders = kind == min || kind == max;
  if (is_float(dtype) && kind != exchange) return cat('f', name, orders ? "imum" : "");
  return cat(is_unsigned(dtype) && orders ? "u" : "", name);
}

void Printer::print_block(const kernel::Block& block) {
  for (const kernel::Id id : block) {
    std::vector<Operand> in;
    for (const kernel::Id operand : kernel_[id].operands) in.push_back(results_[operand]);
    results_[id] = print(id, kernel_[id], in);
  }
}

Operand Printer::print(kernel::Id id, const kernel::Instruction& instruction,
                       std::span<const Operand> in) {
  const Type type = instruction.type;
  const auto body = [&] { print_block(instruction.body); };
  switch (instruction.op) {
    case Op::constant: return constant(instruction.scalar(), type.lanes);
    case Op::argument:
      return out_.cast({{DType::i64}, cat("%scalar", instruction.immediate)}, type.dtype);
    case Op::lanes: {
      std::vector<int> numbers(type.lanes);
      std::iota(numbers.begin(), numbers.end(), 0);
      return sequence(type.dtype, numbers);
    }
    case Op::map: return out_.map(instruction.fn(), in);
    case Op::cast: return out_.cast(in[0], type.dtype);
    case Op::bitcast: return out_.convert("bitcast", in[0], type.dtype);
    case Op::splat: return out_.splat(in[0], type.lanes);
    case Op::permute: return out_.permute({in.begin(), in.end()}, instruction.picks);
    case Op::word_dot: return plain_word_dot(out_, in, instruction.immediate);
    case Op::variable: return variable(type);
    case Op::read: return read(in[0]);
    case Op::write: write(in[0], in[1]); return {};
    case Op::loop:
      loop(constant({in[0].type.dtype}), in[0], std::max(instruction.immediate, usual_unroll_),
           [&](const Operand& counter) {
             results_[id] = counter_in(instruction, counter);
             body();
           });
      return {};
    case Op::repeat: repeat(in[0], body); return {};
    case Op::branch: branch(in[0], body, [&] { print_block(instruction.otherwise); }); return {};
    default: bug("an instruction that the target does not have");
  }
}

/// Prints the loop already rotated, with its test at the end.
void Printer::loop(const Operand& first, const Operand& end, std::int64_t unroll,
                   const std::function<void(const Operand&)>& body) {
  const int number = labels_++;
  const std::string name = cat("loop", number);
  const Operand counter{first.type, cat('%', name, ".counter")};
  const Operand next{first.type, cat('%', name, ".next")};
  const std::string targets = cat(", label %", name, ", label %", name, ".done");
  const std::string before = out_.block();
  out_.line("br ", out_.compare("icmp slt", first, end), targets);
  out_.begin_block(name);
  out_.line(counter.name, " = phi ", spell(first.type), " [", first.name, ", %", before, "], [",
            next.name, ", %", name, ".latch]");
  body(counter);
  out_.line("br label %", name, ".latch");
  out_.begin_block(cat(name, ".latch"));
  out_.line(next.name, " = add nuw nsw ", counter, ", 1");
  out_.line("br ", out_.compare("icmp slt", next, end), targets,
            unroll > 0 ? cat(", !llvm.loop !", number) : "");
  out_.begin_block(cat(name, ".done"));
  if (unroll == 0) return;
  metadata_ += cat('!', number, " = distinct !{!", number, ", !{!\"llvm.loop.unroll.",
                   unroll > 1 ? cat("count\", i32 ", unroll) : "disable\"", "}}\n");
}

void Printer::branch(const Operand& condition, const std::function<void()>& body,
                     const std::function<void()>& otherwise) {
  const std::string name = cat("if", labels_++);
  out_.line("br ", condition, ", label %", name, ", label %", name, ".else");
  out_.begin_block(name);
  body();
  out_.line("br label %", name, ".done");
  out_.begin_block(cat(name, ".else"));
  otherwise();
  out_.line("br label %", name, ".done");
  out_.begin_block(cat(name, ".done"));
}

void Printer::repeat(const Operand& again, const std::function<void()>& body) {
  const std::string name = cat("repeat", labels_++);
  const auto test = [&] {
    out_.line("br ", read(again), ", label %", name, ", label %", name, ".done");
  };
  test();
  out_.begin_block(name);
  body();
  test();
  out_.begin_block(cat(name, ".done"));
}

void Printer::outline(kernel::Id id, std::string parameters, const std::function<void()>& body) {
  // So far, only the instructions outside have results.
  const std::function<void(kernel::Id)> capture = [&](kernel::Id user) {
    for (const kernel::Id operand : kernel_[user].operands) {
      const Operand& used = results_[operand];
      if (used.name.starts_with('%') && parameters.find(used.name + ',') == std::string::npos)
        parameters = cat(used, ", ", parameters);
    }
    std::ranges::for_each(kernel_[user].body, capture);
    std::ranges::for_each(kernel_[user].otherwise, capture);
  };
  capture(id);
  std::string variables = std::exchange(variables_, {});
  const std::string instructions = out_.aside(body);
  const std::string head = cat("void @part", id, '(', parameters, ')');
  outlined_ += cat("define internal ", head, " noinline nounwind ",
                   braces(std::exchange(variables_, std::move(variables)), instructions));
  out_.line("call ", head);
}

Operand Printer::variable(Type type) {
  Operand result{type, cat("%variable", labels_++)};
  variables_ += cat("  ", result.name, " = alloca ", spell(type), '\n');
  return result;
}

Operand Printer::read(const Operand& variable) {
  return out_.emit(variable.type, "load ", spell(variable.type), ", ptr ", variable.name);
}

void Printer::write(const Operand& variable, const Operand& value) {
  out_.line("store ", value, ", ptr ", variable.name);
}

std::string Printer::definition() const { return braces(variables_, out_.body()); }

std::string Printer::declarations() const {
  return cat(outlined_, join(out_.declarations(), "\n"), '\n', metadata_);
}

}  // namespace treadle::llvm_ir
