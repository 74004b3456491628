#include "lockstep/forms.h"

#include "base/error.h"

namespace treadle::lockstep {

using namespace kernel;
using Level = Variance::Level;

namespace {

Value integer(Value like, std::int64_t number) {
  return like.builder->constant(like.dtype(), number);
}

/// Processors divide vectors of floats but not of integers, and f64 is exact enough for 32 bits.
Value divide(Fn fn, Value a, Value b) {
  if (bit_width(a.dtype()) > 32) return a.builder->map(fn, {a, b});
  const Value quotient = cast(cast(a, DType::f64) / cast(b, DType::f64), a.dtype());
  return fn == Fn::div ? quotient : a - quotient * b;
}

}  // namespace

Forms::Forms(const Plan& plan, ThreadBuilder& out)
    : plan_(plan), out_(out), known_(plan.traits.size()) {
  for (Id id = 0; id < std::ssize(known_); ++id) {
    if (!plan[id].crosses || plan[id].lazy) continue;
    const DType dtype = plan.kernel[id].type.dtype;
    if (plan[id].variance.level == Level::workgroup) {
      shared_.emplace(id, out.variable(out.constant(dtype, 0)));
    } else {
      slots_.emplace(
          id, out.static_array(dtype, std::int64_t{plan.seating.vectors()} * held_lanes(id)));
    }
  }
}

template <class Make>
Value Forms::remember(Id id, Form form, const Make& make) {
  Value& known = known_[id].at(static_cast<std::size_t>(form));
  if (known.builder == nullptr) {
    known = make();
    learned_.push_back(&known);
  }
  return known;
}

std::function<void()> Forms::scope(std::function<void()> body) {
  return [this, body = std::move(body)] {
    const std::size_t count = learned_.size();
    if (body) body();
    for (; learned_.size() > count; learned_.pop_back()) *learned_.back() = {};
  };
}

void Forms::define(Id id, Value value) {
  value = splat(value, held_lanes(id));
  remember(id, plan_[id].variance.is_scalar() ? Form::first : Form::lanes, [&] { return value; });
  if (plan_[id].crosses) save(id, value);
}

Value Forms::vector_number() const {
  return place_.row * integer(place_.row, plan_.seating.vectors_in_row()) + place_.vector_in_row;
}

Instruction Forms::slot_access(Op op, Id id) {
  const Value offset = vector_number() * integer(place_.row, held_lanes(id));
  return {op,
          {plan_.kernel[id].type.dtype, held_lanes(id)},
          {offset.id, out_.always().id},
          1,
          slots_.at(id).id};
}

void Forms::save(Id id, Value value) {
  if (shared_.contains(id)) return shared_.at(id).set(value);
  Instruction store = slot_access(Op::store, id);
  store.operands.push_back(value.id);
  out_.emit(std::move(store), false);
}

Value Forms::restore(Id id) {
  ensure(plan_[id].crosses, "a value is used out of its scope");
  return shared_.contains(id) ? shared_.at(id).get() : out_.emit(slot_access(Op::load, id), false);
}

Value Forms::numbers(DType dtype) const {
  return out_.emit({Op::lanes, {dtype, plan_.seating.lanes}}, true);
}

/// In its held form.
Value Forms::coordinate(Coordinate which) const {
  const Seating& seating = plan_.seating;
  const auto number = [&](int n) { return out_.constant(DType::i32, n); };
  const Value along = place_.vector_in_row * number(seating.lanes);
  switch (which) {
    case Coordinate::flat: return place_.row * number(seating.row_length) + along;
    case Coordinate::member: return number(0);
    case Coordinate::subgroup: return vector_number();
    case Coordinate::width: return number(seating.lanes);
    default: break;
  }
  const int axis = static_cast<int>(which) - 1;
  if (axis == seating.axis) return along;
  const bool across = seating.axis == Seating::kAcross;
  Value rest = bitcast(across ? along + numbers(DType::i32) : place_.row, DType::u32);
  const std::array<int, 3>& shape = plan_.kernel.shape;
  for (int i = seating.axis + 1; i < axis; ++i) rest = rest / integer(rest, shape.at(i));
  return bitcast(out_.map(Fn::rem, {rest, integer(rest, shape.at(axis))}), DType::i32);
}

Value Forms::apply(const Instruction& in, std::vector<Value> operands) const {
  switch (in.op) {
    case Op::thread: return coordinate(static_cast<Coordinate>(in.immediate));
    case Op::map: return out_.map(in.fn(), std::move(operands));
    case Op::cast: return cast(operands[0], in.type.dtype);
    case Op::bitcast: return bitcast(operands[0], in.type.dtype);
    default:
      ensure(in.op <= Op::workgroup, "an instruction has no place in a thread kernel");
      ensure(in.op != Op::workgroup || in.type.dtype == DType::i64, "a CPU's grid is flat");
      return out_.emit(in, true);
  }
}

Value Forms::compute(Id id, Value mask) {
  const Instruction& in = plan_.kernel[id];
  const bool scalar = plan_[id].variance.is_scalar();
  std::vector<Value> operands;
  operands.reserve(in.operands.size());
  for (const Id operand : in.operands) operands.push_back(scalar ? first(operand) : lanes(operand));
  if (in.op == Op::map && (in.fn() == Fn::div || in.fn() == Fn::rem) && is_integer(in.type.dtype) &&
      !scalar && !operands[1].constant()) {
    return divide(in.fn(), operands[0], select(mask, operands[1], operands[1].like(1)));
  }
  return splat(apply(in, std::move(operands)), held_lanes(id));
}

Value Forms::lanes(Id id) {
  const Variance variance = plan_[id].variance;
  if (variance.is_uniform()) return first(id);
  return remember(id, Form::lanes, [&] {
    if (!variance.is_scalar()) return plan_[id].lazy ? compute(id, out_.always()) : restore(id);
    const Value start = first(id);
    return start + numbers(start.dtype()) * integer(start, variance.stride);
  });
}

/// The operand that a guarded min, max or select is expected to give, or else -1.
Id Forms::likely_operand(const Instruction& in) const {
  if (in.op != Op::map || (in.fn() != Fn::min && in.fn() != Fn::max && in.fn() != Fn::select))
    return -1;
  const Id former = in.operands[in.operands.size() - 2];
  return plan_[former].variance.level == Level::affine ? former : in.operands.back();
}

Value Forms::first(Id id) {
  return remember(id, Form::first, [&] {
    const Instruction& in = plan_.kernel[id];
    if (!plan_[id].lazy) return restore(id);
    if (const Id likely = likely_operand(in); likely >= 0 && plan_[id].variance.guarded)
      return first(likely);
    std::vector<Value> operands;
    operands.reserve(in.operands.size());
    for (const Id operand : in.operands) operands.push_back(first(operand));
    return apply(in, std::move(operands));
  });
}

Value Forms::last(Id id) {
  const Value start = first(id);
  const std::int64_t stride = plan_[id].variance.stride;
  return stride == 0 ? start : start + integer(start, stride * (plan_.seating.lanes - 1));
}

Value Forms::guard(Id id) {
  if (!plan_[id].variance.guarded) return out_.always();
  return remember(id, Form::guard, [&] {
    const Instruction& in = plan_.kernel[id];
    const Id a = in.operands.front();
    const Id b = in.operands.back();
    if (const Id likely = likely_operand(in); likely >= 0) {
      if (in.fn() == Fn::select) {
        const Value chosen = surely(a, likely == in.operands[1]);
        return chosen & guard(likely);
      }
      return (likely == a) == (in.fn() == Fn::min) ? ordered(a, b, false) : ordered(b, a, false);
    }
    if (bit_width(in.type.dtype) > bit_width(plan_.kernel[a].type.dtype)) return is_linear(a);
    const Value former = guard(a);
    return former & guard(b);
  });
}

/// Whether the lanes are in line even as numbers, without wrapping.
Value Forms::is_linear(Id id) {
  const Value affine = guard(id);
  if (plan_[id].variance.is_uniform() || plan_[id].steady) return affine;
  const Value end = last(id);
  return affine & (plan_[id].variance.stride > 0 ? first(id) < end : end < first(id));
}

/// Two lines are in order everywhere if they are at the end where they come closest.
Value Forms::ordered(Id a, Id b, bool strictly) {
  const Variance low = plan_[a].variance;
  const Variance high = plan_[b].variance;
  if (low.level == Level::lane || high.level == Level::lane) return ~out_.always();
  const Value a_is_linear = is_linear(a);
  const Value linear = a_is_linear & is_linear(b);
  const bool at_last = low.stride > high.stride;
  const Value x = at_last ? last(a) : first(a);
  const Value y = at_last ? last(b) : first(b);
  return linear & (strictly ? x < y : x <= y);
}

Value Forms::surely(Id id, bool truth) {
  if (plan_[id].variance.is_uniform()) return truth ? first(id) : ~first(id);
  return remember(id, truth ? Form::surely_true : Form::surely_false, [&] {
    const Instruction& in = plan_.kernel[id];
    if (!plan_[id].lazy || in.op != Op::map) return ~out_.always();
    const Id a = in.operands.front();
    const Id b = in.operands.back();
    switch (in.fn()) {
      case Fn::bit_not: return surely(a, !truth);
      case Fn::bit_and:
      case Fn::bit_or: {
        const Value former = surely(a, truth);
        return truth == (in.fn() == Fn::bit_and) ? former & surely(b, truth)
                                                 : former | surely(b, truth);
      }
      case Fn::less: return truth ? ordered(a, b, true) : ordered(b, a, false);
      case Fn::less_equal: return truth ? ordered(a, b, false) : ordered(b, a, true);
      case Fn::equal:
      case Fn::not_equal: {
        if (truth == (in.fn() == Fn::equal)) return ~out_.always();
        const Value below = ordered(a, b, true);
        return below | ordered(b, a, true);
      }
      default: return ~out_.always();
    }
  });
}

}  // namespace treadle::lockstep
