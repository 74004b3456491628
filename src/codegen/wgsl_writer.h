#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "codegen/wgsl_interface.h"
#include "codegen/wgsl_syntax.h"

namespace treadle::wgsl {

/// The text of a function under construction, with the values and the accessors that it has used.
/// A vector is one WGSL value for each lane, and whole only in memory.
class Writer {
 public:
  Writer(const kernel::Kernel& kernel, const Target& target);

 protected:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_.append(2 * depth_, ' ');
    text_ += cat(parts..., '\n');
  }
  /// Writes `head { body }`.
  template <class Body>
  void nest(std::string_view head, const Body& body) {
    line(head, head.empty() ? "{" : " {");
    ++depth_;
    body();
    --depth_;
    line("}");
  }
  std::string fresh_name() { return cat("v", names_++); }
  std::string let(const std::string& expression);

  /// One lane of an operand. A scalar stands for any lane.
  const std::string& operand(const kernel::Instruction& in, int number, int lane = 0) const {
    const Expressions& value = values_[in.operands[number]];
    return value[value.size() == 1 ? 0 : lane];
  }
  kernel::Type type_of(const kernel::Instruction& in, int number) const {
    return kernel_[in.operands[number]].type;
  }

  Expressions load(const kernel::Instruction& in);
  void store(const kernel::Instruction& in);
  std::string atomic(const kernel::Instruction& in);
  /// The name of an accessor, which is then declared.
  std::string use(Access access, int argument);

  const kernel::Kernel& kernel_;
  const Target& target_;
  Syntax syntax_;
  std::vector<std::vector<const kernel::Instruction*>> users_;
  std::vector<Expressions> values_;
  std::map<int, Accesses> accesses_;
  std::string text_;
  /// Whether the operands of an operand are always still there to be named.
  bool sees_through_ = true;

 private:
  struct Part {
    std::string word;   ///< Its index.
    std::string shift;  ///< In bits.
  };

  int argument_of(const kernel::Instruction& in) const;
  int lanes_at_once(const kernel::Instruction& in) const;
  std::optional<std::string> exact_quotient(kernel::Id id, int divisor) const;
  std::string index(const kernel::Instruction& in, int lane, int elements);
  Part part_of_word(const kernel::Instruction& in, int lane);
  template <class Body>
  void guarded(const kernel::Instruction& in, int lane, const Body& body);
  std::string atomic_word(const kernel::Instruction& in, const std::string& index);
  bool needs_locks(int memory) const;
  void atomic_pair(const kernel::Instruction& in, const std::string& index);
  void locked(const kernel::Instruction& in, const std::string& index, const std::string& old);

  std::size_t depth_ = 1;
  int names_ = 0;
};

}  // namespace treadle::wgsl
