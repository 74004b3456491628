#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>

#include "base/text.h"
#include "kernel/ir.h"

/// The text of LLVM IR. Booleans are i1. f16 and bf16 are i16, so that no target has to know them.
namespace treadle::llvm_ir {

using kernel::Type;

/// The attributes of a function whose result depends only on its arguments.
inline constexpr std::string_view kPure = "nounwind willreturn memory(none)";

/// A register or a constant.
struct Operand {
  Type type;
  std::string name;
  /// Whether it is a constant other than NaN.
  bool is_number = false;
};

std::string spell(Type type);
/// The suffix that picks one of an intrinsic's overloads, such as "v16f32".
std::string mangle(Type type);
/// The type and the name, as an instruction's first operand is written.
std::string to_string(const Operand& operand);

/// `value` in every lane.
Operand constant(Scalar value, int lanes = 1);
Operand sequence(DType dtype, std::span<const int> values);

/// Writes the instructions of one function, and notes the functions that they call.
class Writer {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    body_ += "  ";
    (append(body_, parts), ...);
    body_ += '\n';
  }
  /// Writes an instruction and returns the name of its result.
  template <class... Parts>
  std::string assign(const Parts&... parts) {
    std::string name = cat("%v", registers_++);
    line(name, " = ", parts...);
    return name;
  }
  template <class... Parts>
  Operand emit(Type type, const Parts&... parts) {
    return {type, assign(parts...)};
  }
  void begin_block(std::string label);
  /// Runs `write`, and gives the instructions that it wrote, as the start of another function.
  std::string aside(const std::function<void()>& write);
  const std::string& block() const { return block_; }

  Operand binary(std::string_view instruction, const Operand& a, const Operand& b);
  Operand compare(std::string_view instruction, const Operand& a, const Operand& b);
  Operand convert(std::string_view instruction, const Operand& value, DType to);
  Operand select(const Operand& condition, const Operand& yes, const Operand& no);
  Operand splat(const Operand& value, int lanes);
  Operand extract(const Operand& value, int lane);
  /// The vector of `elements`, or the only one.
  Operand assemble(std::span<const Operand> elements);
  Operand permute(std::vector<Operand> values, std::span<const int> picks);

  Operand map(Fn fn, std::span<const Operand> operands);
  Operand cast(const Operand& value, DType to);

  /// Declares a function of another library, and returns the text of a call. `callee` is its
  /// result type and its name.
  std::string call(std::string_view callee, std::span<const Operand> arguments,
                   std::string_view attributes);
  /// The vector of what `function` gives for each lane of the operands.
  Operand by_lane(std::span<const Operand> operands,
                  const std::function<Operand(std::span<const Operand>)>& function);

  const std::string& body() const { return body_; }
  /// Those of `call`. Intrinsics need none.
  const std::set<std::string>& declarations() const { return declarations_; }

 private:
  Operand intrinsic(std::string_view name, std::span<const Operand> operands);
  Operand library_call(Fn fn, std::span<const Operand> operands);
  Operand map_floats(Fn fn, std::span<const Operand> operands);
  Operand map_integers(Fn fn, std::span<const Operand> operands);
  Operand extremum(Fn fn, const Operand& a, const Operand& b);
  Operand widen(const Operand& half);
  Operand narrow(const Operand& single, DType to);
  Operand saturate(const Operand& value, DType to);

  std::string body_;
  std::string block_ = "entry";
  std::set<std::string> declarations_;
  int registers_ = 0;
};

}  // namespace treadle::llvm_ir
