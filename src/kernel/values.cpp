// Arithmetic on values, with the few simplifications that lowerings rely on.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "kernel/builder.h"

namespace treadle::kernel {
namespace {

const Instruction& definition(Value value) { return (*value.builder)[value]; }
Value operand(Value value, int number) {
  return {value.builder, definition(value).operands[number]};
}
bool is_map(Value value, Fn fn) {
  return definition(value).op == Op::map && definition(value).fn() == fn;
}
bool is_zero(Value value) { return value.constant() == Scalar{value.dtype(), 0}; }
Value binary(Fn fn, Value a, Value b) { return a.builder->map(fn, {a, b}); }

/// Whether `condition` plainly holds wherever `mask` does.
bool implies(Value mask, Value condition) {
  if (mask.id == condition.id) return true;
  if (definition(condition).op == Op::splat) return implies(mask, operand(condition, 0));
  if (is_map(condition, Fn::bit_and)) {
    return implies(mask, operand(condition, 0)) && implies(mask, operand(condition, 1));
  }
  if (definition(mask).op == Op::splat) return implies(operand(mask, 0), condition);
  return is_map(mask, Fn::bit_and) &&
         (implies(operand(mask, 0), condition) || implies(operand(mask, 1), condition));
}

bool is_zero_unless(Value value, Value condition) {
  if (definition(value).op == Op::cast) return is_zero_unless(operand(value, 0), condition);
  return definition(value).op == Op::load && implies(operand(value, 1), condition);
}

std::optional<Value> simplify(Fn fn, const std::vector<Value>& in) {
  if (fn == Fn::select) {
    if (in[0].is_true() || in[1].id == in[2].id) return in[1];
    if (in[0].is_false()) return in[2];
    if (is_zero(in[2]) && is_zero_unless(in[1], in[0])) return in[1];
  }
  if (in[0].dtype() == DType::boolean && (fn == Fn::bit_and || fn == Fn::bit_or)) {
    if (in[0].constant()) return in[0].is_true() == (fn == Fn::bit_and) ? in[1] : in[0];
    if (in[1].constant()) return in[1].is_true() == (fn == Fn::bit_and) ? in[0] : in[1];
    if (in[0].id == in[1].id) return in[0];
  }
  if (fn == Fn::bit_not && in[0].dtype() == DType::boolean && in[0].constant()) {
    return in[0].like(in[0].is_true() ? 0 : 1);
  }
  return std::nullopt;
}

}  // namespace

Type Value::type() const { return definition(*this).type; }

std::optional<Scalar> Value::constant() const {
  const Instruction& instruction = definition(*this);
  return instruction.op == Op::constant ? std::optional(instruction.scalar()) : std::nullopt;
}

Value Value::like(double number) const { return builder->constant(dtype(), number); }

Value Builder::map(Fn fn, std::vector<Value> operands) {
  ensure(std::ssize(operands) == arity(fn), "wrong number of operands");
  const int lanes = std::ranges::max(operands, {}, &Value::lanes).lanes();
  if (const auto simpler = simplify(fn, operands)) return splat(*simpler, lanes);

  const DType dtype = operands.back().dtype();
  Instruction instruction{
      Op::map, {is_comparison(fn) ? DType::boolean : dtype, lanes}, {}, static_cast<int>(fn)};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool condition = fn == Fn::select && i == 0;
    if (operands[i].dtype() != (condition ? DType::boolean : dtype)) {
      bug(cat(fn, " of ", operands[i].dtype(), " and ", dtype));
    }
    instruction.operands.push_back(condition ? operands[i].id : splat(operands[i], lanes).id);
  }
  return emit(std::move(instruction), true);
}

Value operator+(Value a, Value b) { return binary(Fn::add, a, b); }
Value operator-(Value a, Value b) { return binary(Fn::sub, a, b); }
Value operator*(Value a, Value b) { return binary(Fn::mul, a, b); }
Value operator/(Value a, Value b) { return binary(Fn::div, a, b); }
Value operator&(Value a, Value b) { return binary(Fn::bit_and, a, b); }
Value operator|(Value a, Value b) { return binary(Fn::bit_or, a, b); }
Value operator^(Value a, Value b) { return binary(Fn::bit_xor, a, b); }
Value operator<(Value a, Value b) { return binary(Fn::less, a, b); }
Value operator<=(Value a, Value b) { return binary(Fn::less_equal, a, b); }
Value operator-(Value a) { return a.builder->map(Fn::neg, {a}); }
Value operator~(Value a) { return a.builder->map(Fn::bit_not, {a}); }
Value min(Value a, Value b) { return binary(Fn::min, a, b); }
Value max(Value a, Value b) { return binary(Fn::max, a, b); }
Value fma(Value a, Value b, Value c) { return a.builder->map(Fn::fma, {a, b, c}); }
Value select(Value condition, Value yes, Value no) {
  return yes.builder->map(Fn::select, {condition, yes, no});
}

Value cast(Value value, DType to) {
  const DType from = value.dtype();
  if (from == to) return value;
  if (const auto constant = value.constant()) {
    return value.builder->constant(constant->cast(to), value.lanes());
  }
  const bool narrows = compute_type(to) != to;
  if (from != DType::f32 && (narrows || compute_type(from) != from) && to != DType::f32) {
    return cast(cast(value, DType::f32), to);
  }
  if (narrows && definition(value).op == Op::cast && operand(value, 0).dtype() == to) {
    return operand(value, 0);
  }
  return value.builder->emit({Op::cast, {to, value.lanes()}, {value.id}}, true);
}

Value bitcast(Value value, DType to) {
  if (value.dtype() == to) return value;
  ensure(bit_width(value.dtype()) == bit_width(to), "a bitcast keeps the width");
  if (const auto constant = value.constant()) {
    return value.builder->constant(Scalar{to, constant->bits}, value.lanes());
  }
  return value.builder->emit({Op::bitcast, {to, value.lanes()}, {value.id}}, true);
}

Value splat(Value value, int lanes) {
  if (value.lanes() == lanes) return value;
  if (const auto constant = value.constant()) return value.builder->constant(*constant, lanes);
  ensure(value.lanes() == 1, "vectors of two widths meet");
  return value.builder->emit({Op::splat, {value.dtype(), lanes}, {value.id}}, true);
}

Value permute(std::span<const Value> values, std::vector<int> picks) {
  Instruction instruction{Op::permute, {values[0].dtype(), static_cast<int>(picks.size())}};
  for (const Value value : values) {
    ensure(value.type() == values[0].type(), "permuted values differ in type");
    instruction.operands.push_back(value.id);
  }
  instruction.picks = std::move(picks);
  return values[0].builder->emit(std::move(instruction), true);
}

Value slice(Value value, int first, int count) {
  if (value.lanes() == 1 || value.lanes() == count || value.constant()) return splat(value, count);
  if (definition(value).op == Op::splat) return splat(operand(value, 0), count);
  std::vector<int> picks(count);
  std::iota(picks.begin(), picks.end(), first);
  return permute({&value, 1}, std::move(picks));
}

Value any(Value value) {
  if (value.lanes() == 1 || value.constant()) return slice(value, 0, 1);
  if (definition(value).op == Op::splat) return operand(value, 0);
  return value.builder->emit({Op::any, {}, {value.id}}, true);
}

Value reduce_lanes(Fn fn, Value value) {
  return reduce_lanes([fn](Value a, Value b) { return binary(fn, a, b); }, value);
}

Value reduce_lanes(const std::function<Value(Value, Value)>& combine, Value value) {
  for (int half = value.lanes() / 2; half > 0; half /= 2) {
    const Value low = slice(value, 0, half);
    value = combine(low, slice(value, half, half));
  }
  return value;
}

Value Variable::get() const {
  return declaration.builder->emit({Op::read, declaration.type(), {declaration.id}}, false);
}

void Variable::set(Value value) const {
  ensure(value.dtype() == declaration.dtype(), "a variable keeps its type");
  const Id wide = splat(value, declaration.lanes()).id;
  declaration.builder->emit({Op::write, {}, {declaration.id, wide}}, false);
}

}  // namespace treadle::kernel
