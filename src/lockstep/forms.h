#pragma once

#include <array>
#include <functional>
#include <optional>
#include <unordered_map>

#include "kernel/thread_builder.h"
#include "lockstep/plan.h"

namespace treadle::lockstep {

using kernel::Id;
using kernel::Value;

/// Which vector of the workgroup is running. Both are i32.
struct Place {
  Value row;
  Value vector_in_row;
};

/// The values of a thread kernel, as the current vector has them. Each comes in several forms, and
/// a form is written only when asked for: an index that is only ever a scalar costs no vector work.
class Forms {
 public:
  Forms(const Plan& plan, kernel::ThreadBuilder& out);

  const Plan& plan() const { return plan_; }
  kernel::ThreadBuilder& out() const { return out_; }

  /// A scalar if the value is uniform, and otherwise a vector.
  Value lanes(Id id);
  /// The first lane of a uniform value, or of an affine one whose `guard` holds.
  Value first(Id id);
  /// Whether a value that is thought to be affine is so.
  Value guard(Id id);
  /// A scalar which, if set, shows that a boolean is `truth` in all lanes.
  Value surely(Id id, bool truth);
  /// The form in which a value is stored: `first` if that tells all, and otherwise `lanes`.
  Value held(Id id) { return plan_[id].variance.is_scalar() ? first(id) : lanes(id); }
  int held_lanes(Id id) const { return plan_[id].variance.is_scalar() ? 1 : plan_.seating.lanes; }

  /// Does a map or a cast, to give the held form. Lanes that `mask` turns off cannot trap.
  Value compute(Id id, Value mask);
  /// Gives an instruction that is not lazy its held form, for the rest of the scope.
  void define(Id id, Value value);

  /// Where each vector keeps a value or variable that crosses a barrier.
  void save(Id id, Value value);
  Value restore(Id id);

  void enter(Place place) { place_ = place; }
  Value numbers(DType dtype) const;
  /// `body`, after which all that it computed is forgotten. Each block of the output needs one.
  std::function<void()> scope(std::function<void()> body);
  void branch(Value condition, std::function<void()> body, std::function<void()> otherwise = {}) {
    out_.branch(condition, scope(std::move(body)), scope(std::move(otherwise)));
  }

 private:
  enum class Form : std::uint8_t { lanes, first, guard, surely_false, surely_true };

  template <class Make>
  Value remember(Id id, Form form, const Make& make);
  Value apply(const kernel::Instruction& in, std::vector<Value> operands) const;
  Value coordinate(kernel::Coordinate which) const;
  Value vector_number() const;
  Id likely_operand(const kernel::Instruction& in) const;
  Value last(Id id);
  Value is_linear(Id id);
  Value ordered(Id a, Id b, bool strictly);
  kernel::Instruction slot_access(kernel::Op op, Id id);

  const Plan& plan_;
  kernel::ThreadBuilder& out_;
  Place place_;
  std::vector<std::array<Value, 5>> known_;
  std::vector<Value*> learned_;
  std::unordered_map<Id, kernel::Variable> shared_;
  std::unordered_map<Id, kernel::MemoryRef> slots_;
};

}  // namespace treadle::lockstep
