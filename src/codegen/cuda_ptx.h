#pragma once

#include "codegen/cuda_syntax.h"
#include "device/box_map.h"

/// The statements of inline PTX for instructions that only GPUs have.
namespace treadle::cuda {

/// The operands of an asm statement. Outputs come first.
class Operands {
 public:
  /// Returns the placeholders of the values, as a PTX vector if there are several.
  std::string add(std::string_view constraint, const Expressions& values);
  std::string statement(std::string_view ptx, bool touches_memory = true) const;

 private:
  Expressions outputs_;
  Expressions inputs_;
};

inline std::string ptx(std::string_view text) { return Operands().statement(text); }

/// A kernel, and how the results that have been printed so far are spelled.
class Spelled {
 public:
  explicit Spelled(const kernel::Kernel& kernel)
      : kernel_(kernel), values_(kernel.instructions.size()) {}

 protected:
  using Instruction = kernel::Instruction;

  /// One lane of an operand. A scalar stands for any lane.
  const std::string& operand(const Instruction& in, int number, int lane = 0) const {
    const Expressions& value = values_[in.operands[number]];
    return value[value.size() == 1 ? 0 : lane];
  }
  kernel::Type type_of(const Instruction& in, int number) const {
    return kernel_[in.operands[number]].type;
  }
  /// The address of one lane of an access. The offset's constant term is added to the pointer and
  /// not to the offset, where it could wrap, so that it becomes a part of the instruction.
  std::string pointer(const Instruction& in, int lane) const;
  /// What puts a statement under the mask of an access.
  std::string guard(const Instruction& in, int lane) const;
  /// The statement of an instruction that only GPUs have, and that has no result.
  std::string special_effect(const Instruction& in) const;

  const kernel::Kernel& kernel_;
  std::vector<Expressions> values_;

 private:
  /// The statement of an instruction by which cores talk to each other.
  std::string message(const Instruction& in) const;
  std::string copy(const Instruction& in) const;
  std::string copy_box(const Instruction& in) const;
  /// The lanes of the variables among the operands.
  Expressions sums(const Instruction& in) const;
  std::string_view constraint_of_sums(const Instruction& in) const;
  /// Naming the sums keeps the compiler from moving their uses across the instruction.
  std::string holding_sums(const Instruction& in, std::string_view text) const;
  std::string product(const Instruction& in) const;
};

/// The matrices of which a kernel copies boxes. It knows their maps as `t0`, `t1` and so on.
std::vector<BoxMap> box_maps(const kernel::Kernel& kernel);
/// Defines their type `Map`, and the array that tells the back end of them.
std::string define_box_maps(std::span<const BoxMap> maps);

}  // namespace treadle::cuda
