#include "codegen/llvm_writer.h"

#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace treadle::llvm_ir {
namespace {

bool is_native_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }
bool is_half(DType dtype) { return dtype != compute_type(dtype); }
int register_bits(DType dtype) { return dtype == DType::boolean ? 1 : bit_width(dtype); }

std::string vector_of(std::string_view element, int lanes) {
  return lanes == 1 ? std::string(element) : cat('<', lanes, " x ", element, '>');
}

std::string literal(Scalar value) {
  if (value.dtype == DType::boolean) return value.bits != 0 ? "true" : "false";
  if (!is_native_float(value.dtype)) return cat(value.to_int());
  if (!std::isfinite(value.to_double())) {
    return cat("bitcast (i", bit_width(value.dtype), ' ', value.bits, " to ", spell({value.dtype}),
               ')');
  }
  // LLVM wants a decimal point, and digits that give the value exactly when read as a double.
  std::array<char, 32> digits{};
  std::to_chars(digits.begin(), digits.end(), value.to_double(), std::chars_format::scientific, 16);
  return digits.data();
}

template <class T>
Operand like(const Operand& model, T number) {
  return constant(Scalar::of(model.type.dtype, number), model.type.lanes);
}

}  // namespace

std::string spell(Type type) {
  if (type.dtype == DType::f32) return vector_of("float", type.lanes);
  if (type.dtype == DType::f64) return vector_of("double", type.lanes);
  return vector_of(cat('i', register_bits(type.dtype)), type.lanes);
}

std::string mangle(Type type) {
  return cat(type.lanes == 1 ? "" : cat('v', type.lanes), is_native_float(type.dtype) ? 'f' : 'i',
             register_bits(type.dtype));
}

std::string to_string(const Operand& operand) {
  return cat(spell(operand.type), ' ', operand.name);
}

Operand constant(Scalar value, int lanes) {
  Operand result{{value.dtype}, literal(value), !std::isnan(value.to_double())};
  if (lanes > 1) result.name = cat("splat (", result, ')');
  result.type.lanes = lanes;
  return result;
}

Operand sequence(DType dtype, std::span<const int> values) {
  std::vector<Operand> elements;
  for (const int value : values) elements.push_back(constant(Scalar::of(dtype, value)));
  if (elements.size() == 1) return elements[0];
  return {{dtype, static_cast<int>(values.size())}, cat('<', join(elements, ", "), '>')};
}

std::string Writer::aside(const std::function<void()>& write) {
  std::string body = std::exchange(body_, {});
  std::string block = std::exchange(block_, "entry");
  write();
  block_ = std::move(block);
  return std::exchange(body_, std::move(body));
}

void Writer::begin_block(std::string label) {
  body_ += cat(label, ":\n");
  block_ = std::move(label);
}

Operand Writer::binary(std::string_view instruction, const Operand& a, const Operand& b) {
  return emit(a.type, instruction, ' ', a, ", ", b.name);
}

Operand Writer::compare(std::string_view instruction, const Operand& a, const Operand& b) {
  return emit({DType::boolean, a.type.lanes}, instruction, ' ', a, ", ", b.name);
}

Operand Writer::convert(std::string_view instruction, const Operand& value, DType to) {
  const Type type{to, value.type.lanes};
  return emit(type, instruction, ' ', value, " to ", spell(type));
}

Operand Writer::select(const Operand& condition, const Operand& yes, const Operand& no) {
  return emit(yes.type, "select ", condition, ", ", yes, ", ", no);
}

Operand Writer::splat(const Operand& value, int lanes) {
  if (value.type.lanes == lanes) return value;
  const Type type{value.type.dtype, lanes};
  const Operand first = emit(type, "insertelement ", spell(type), " poison, ", value, ", i32 0");
  Operand result = emit(type, "shufflevector ", first, ", ", spell(type), " poison, ",
                        spell({DType::i32, lanes}), " zeroinitializer");
  result.is_number = value.is_number;
  return result;
}

Operand Writer::extract(const Operand& value, int lane) {
  if (value.type.lanes == 1) return value;
  return emit({value.type.dtype}, "extractelement ", value, ", i32 ", lane);
}

Operand Writer::assemble(std::span<const Operand> elements) {
  if (elements.size() == 1) return elements[0];
  Operand result{{elements[0].type.dtype, static_cast<int>(elements.size())}, "poison"};
  for (int lane = 0; lane < result.type.lanes; ++lane) {
    result = emit(result.type, "insertelement ", result, ", ", elements[lane], ", i32 ", lane);
  }
  return result;
}

Operand Writer::permute(std::vector<Operand> values, std::span<const int> picks) {
  const Type type = values[0].type;
  if (type.lanes == 1 || picks.size() == 1) {
    std::vector<Operand> elements;
    for (const int pick : picks) {
      elements.push_back(extract(values[pick / type.lanes], pick % type.lanes));
    }
    return assemble(elements);
  }
  if (values.size() % 2 == 1) values.push_back({type, "poison"});
  if (values.size() == 2) {
    return emit({type.dtype, static_cast<int>(picks.size())}, "shufflevector ", values[0], ", ",
                values[1], ", ", sequence(DType::i32, picks));
  }
  // A shuffle takes two vectors, so neighbours are joined until only two are left.
  std::vector<int> both(2 * static_cast<std::size_t>(type.lanes));
  std::iota(both.begin(), both.end(), 0);
  std::vector<Operand> pairs;
  for (std::size_t i = 0; i < values.size(); i += 2) {
    pairs.push_back(permute({values[i], values[i + 1]}, both));
  }
  return permute(std::move(pairs), picks);
}

Operand Writer::intrinsic(std::string_view name, std::span<const Operand> operands) {
  const Type type = operands[0].type;
  return emit(type, "call ", spell(type), " @llvm.", name, '.', mangle(type), '(',
              join(operands, ", "), ')');
}

std::string Writer::call(std::string_view callee, std::span<const Operand> arguments,
                         std::string_view attributes) {
  std::vector<std::string> types;
  for (const Operand& argument : arguments) types.push_back(spell(argument.type));
  declarations_.insert(cat("declare ", callee, '(', join(types, ", "), ") ", attributes));
  return cat("call ", callee, '(', join(arguments, ", "), ')');
}

Operand Writer::by_lane(std::span<const Operand> operands,
                        const std::function<Operand(std::span<const Operand>)>& function) {
  std::vector<Operand> results;
  for (int lane = 0; lane < operands[0].type.lanes; ++lane) {
    std::vector<Operand> elements;
    for (const Operand& operand : operands) elements.push_back(extract(operand, lane));
    results.push_back(function(elements));
  }
  return assemble(results);
}

Operand Writer::library_call(Fn fn, std::span<const Operand> operands) {
  const Type element{operands[0].type.dtype};
  const std::string callee = cat(spell(element), " @", fn, element.dtype == DType::f32 ? "f" : "");
  return by_lane(operands,
                 [&](auto arguments) { return emit(element, call(callee, arguments, kPure)); });
}

Operand Writer::extremum(Fn fn, const Operand& a, const Operand& b) {
  if (b.is_number && !a.is_number) return extremum(fn, b, a);
  // This form is one instruction on x86, and gives `b` if either is NaN.
  const Operand result = select(compare(fn == Fn::min ? "fcmp olt" : "fcmp ogt", a, b), a, b);
  return a.is_number ? result : select(compare("fcmp uno", a, a), a, result);
}

Operand Writer::map_floats(Fn fn, std::span<const Operand> operands) {
  const Operand& a = operands.front();
  const Operand& b = operands.back();
  switch (fn) {
    case Fn::neg: return emit(a.type, "fneg ", a);
    case Fn::abs: return intrinsic("fabs", operands);
    case Fn::round: return intrinsic("roundeven", operands);
    case Fn::floor:
    case Fn::ceil:
    case Fn::sqrt:
    case Fn::fma: return intrinsic(to_string(fn), operands);
    case Fn::add:
    case Fn::sub:
    case Fn::mul:
    case Fn::div:
    case Fn::rem: return binary(cat('f', fn), a, b);
    case Fn::min:
    case Fn::max: return extremum(fn, a, b);
    case Fn::equal: return compare("fcmp oeq", a, b);
    case Fn::not_equal: return compare("fcmp une", a, b);
    case Fn::less: return compare("fcmp olt", a, b);
    case Fn::less_equal: return compare("fcmp ole", a, b);
    default:
      ensure(is_transcendental(fn) && fn != Fn::sigmoid, cat("no float form of ", fn));
      return library_call(fn, operands);
  }
}

Operand Writer::map_integers(Fn fn, std::span<const Operand> operands) {
  const Operand& a = operands.front();
  const Operand& b = operands.back();
  const bool has_sign = is_signed(a.type.dtype);
  const char sign = has_sign ? 's' : 'u';
  switch (fn) {
    case Fn::neg: return binary("sub", like(a, 0), a);
    case Fn::abs: return has_sign ? map(Fn::max, std::array{a, map(Fn::neg, operands)}) : a;
    case Fn::bit_not: return binary("xor", a, like(a, -1));
    case Fn::add:
    case Fn::sub:
    case Fn::mul: return binary(to_string(fn), a, b);
    case Fn::div:
    case Fn::rem: return binary(cat(sign, fn), a, b);
    case Fn::min:
    case Fn::max: return intrinsic(cat(sign, fn), operands);
    case Fn::bit_and: return binary("and", a, b);
    case Fn::bit_or: return binary("or", a, b);
    case Fn::bit_xor: return binary("xor", a, b);
    case Fn::shift_left: return binary("shl", a, b);
    case Fn::shift_right: return binary(has_sign ? "ashr" : "lshr", a, b);
    case Fn::equal: return compare("icmp eq", a, b);
    case Fn::not_equal: return compare("icmp ne", a, b);
    case Fn::less: return compare(cat("icmp ", sign, "lt"), a, b);
    case Fn::less_equal: return compare(cat("icmp ", sign, "le"), a, b);
    default: bug(cat("no integer form of ", fn));
  }
}

Operand Writer::map(Fn fn, std::span<const Operand> operands) {
  if (fn == Fn::select) return select(operands[0], operands[1], operands[2]);
  const DType dtype = operands[0].type.dtype;
  ensure(!is_half(dtype), "arithmetic on a storage type");
  return is_float(dtype) ? map_floats(fn, operands) : map_integers(fn, operands);
}

Operand Writer::widen(const Operand& half) {
  const Type single{DType::f32, half.type.lanes};
  if (half.type.dtype == DType::bf16) {
    const Operand bits = convert("zext", half, DType::u32);
    return convert("bitcast", binary("shl", bits, like(bits, 16)), DType::f32);
  }
  const std::string type = vector_of("half", single.lanes);
  return emit(single, "fpext ", type, ' ', assign("bitcast ", half, " to ", type), " to ",
              spell(single));
}

Operand Writer::narrow(const Operand& single, DType to) {
  const Type half{to, single.type.lanes};
  if (to == DType::f16) {
    const std::string type = vector_of("half", half.lanes);
    return emit(half, "bitcast ", type, ' ', assign("fptrunc ", single, " to ", type), " to ",
                spell(half));
  }
  // A tie carries only into odd bits.
  const Operand bits = convert("bitcast", single, DType::u32);
  const Operand odd = binary("and", binary("lshr", bits, like(bits, 16)), like(bits, 1));
  const Operand rounded = binary("add", binary("add", bits, like(bits, 0x7FFF)), odd);
  const Operand quiet = binary("or", bits, like(bits, 0x400000));
  const Operand result = select(compare("fcmp uno", single, single), quiet, rounded);
  return convert("trunc", binary("lshr", result, like(bits, 16)), to);
}

/// LLVM's own saturating conversion goes lane by lane on x86.
Operand Writer::saturate(const Operand& value, DType to) {
  const Operand highest = constant(Scalar::identity(Fn::min, to), value.type.lanes);
  const double limit = std::ldexp(1.0, bit_width(to) - (is_signed(to) ? 1 : 0));
  if (bit_width(to) < 32) {  // Its limits are floats, and x86 converts only to i32.
    const Operand low = like(value, is_signed(to) ? -limit : 0.0);
    const Operand number =
        is_signed(to) ? select(compare("fcmp uno", value, value), like(value, 0), value) : value;
    const Operand raised = intrinsic("maxnum", std::array{number, low});
    const Operand clamped = extremum(Fn::min, like(value, limit - 1), raised);
    return convert(is_signed(to) ? "trunc nsw" : "trunc nuw",
                   convert("fptosi", clamped, DType::i32), to);
  }
  const Operand raised = extremum(Fn::max, like(value, is_signed(to) ? -limit : 0.0), value);
  const Operand whole = convert(is_signed(to) ? "fptosi" : "fptoui", raised, to);
  const Operand capped = select(compare("fcmp oge", value, like(value, limit)), highest, whole);
  return select(compare("fcmp uno", value, value), like(highest, 0), capped);
}

Operand Writer::cast(const Operand& value, DType to) {
  const DType from = value.type.dtype;
  if (from == to) return value;
  if (is_half(from)) return cast(widen(value), to);
  if (is_half(to)) return narrow(cast(value, DType::f32), to);
  if (to == DType::boolean) return map(Fn::not_equal, std::array{value, like(value, 0)});
  if (is_float(from) && is_float(to)) {
    return convert(to == DType::f64 ? "fpext" : "fptrunc", value, to);
  }
  if (is_float(from)) return saturate(value, to);
  if (is_float(to)) return convert(is_signed(from) ? "sitofp" : "uitofp", value, to);
  if (register_bits(from) == register_bits(to)) return {{to, value.type.lanes}, value.name};
  if (register_bits(from) > register_bits(to)) return convert("trunc", value, to);
  return convert(is_signed(from) ? "sext" : "zext", value, to);
}

}  // namespace treadle::llvm_ir
