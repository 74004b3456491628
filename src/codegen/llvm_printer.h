#pragma once

#include <functional>

#include "codegen/llvm_writer.h"

namespace treadle::llvm_ir {

/// The type of an element in memory.
inline DType storage_type(DType dtype) { return dtype == DType::boolean ? DType::u8 : dtype; }
bool is_always(const Operand& mask);
/// The operation of an `atomicrmw`.
std::string update_name(kernel::Atomic kind, DType dtype);

/// Prints values, variables and control flow, which are the same for every target of LLVM. A
/// subclass adds the entry point, with `%scalar0` and so on, and all that concerns memory or
/// threads.
class Printer {
 public:
  virtual ~Printer() = default;

 protected:
  /// `usual_unroll` is for loops that leave the choice open.
  Printer(const kernel::Kernel& kernel, int usual_unroll)
      : kernel_(kernel), usual_unroll_(usual_unroll), results_(kernel.instructions.size()) {}

  void print_block(const kernel::Block& block);
  /// Returns the instruction's result, if it has one. `in` holds its operands.
  virtual Operand print(kernel::Id id, const kernel::Instruction& instruction,
                        std::span<const Operand> in);

  /// What the body of `loop` sees of its counter.
  virtual Operand counter_in(const kernel::Instruction& /*loop*/, const Operand& counter) {
    return counter;
  }
  /// An `unroll` of 0 leaves the choice to the compiler that follows.
  void loop(const Operand& first, const Operand& end, std::int64_t unroll,
            const std::function<void(const Operand&)>& body);
  void branch(
      const Operand& condition, const std::function<void()>& body,
      const std::function<void()>& otherwise = [] {});
  /// Runs `body` while the boolean variable `again` is set.
  void repeat(const Operand& again, const std::function<void()>& body);

  /// Makes a function of what `body` prints for instruction `id`, and calls it. It gets the
  /// `parameters` of this one, and the results from outside that it uses.
  void outline(kernel::Id id, std::string parameters, const std::function<void()>& body);

  Operand variable(Type type);
  Operand read(const Operand& variable);
  void write(const Operand& variable, const Operand& value);

  /// The function's braces and what is between them.
  std::string definition() const;
  /// What must follow the module's functions.
  std::string declarations() const;

  const kernel::Kernel& kernel_;
  Writer out_;

 private:
  std::int64_t usual_unroll_;
  std::vector<Operand> results_;
  std::string variables_;
  std::string outlined_;
  std::string metadata_;
  int labels_ = 0;
};

}  // namespace treadle::llvm_ir
