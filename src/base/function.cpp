#include "base/function.h"

#include <array>

namespace treadle {

std::string_view to_string(Fn fn) {
  static constexpr std::array kNames{
      "neg",     "abs",        "bit_not",     "floor", "ceil",      "round",   "sqrt",
      "exp",     "log",        "tanh",        "erf",   "sigmoid",   "expm1",   "log1p",
      "sin",     "cos",        "tan",         "asin",  "acos",      "atan",    "sinh",
      "cosh",    "asinh",      "acosh",       "atanh", "add",       "sub",     "mul",
      "div",     "rem",        "min",         "max",   "pow",       "bit_and", "bit_or",
      "bit_xor", "shift_left", "shift_right", "equal", "not_equal", "less",    "less_equal",
      "select",  "fma"};
  static_assert(kNames.size() == static_cast<std::size_t>(Fn::fma) + 1);
  return kNames.at(static_cast<std::size_t>(fn));
}

bool accepts(Fn fn, DType type) {
  switch (fn) {
    case Fn::equal:
    case Fn::not_equal:
    case Fn::select: return true;
    case Fn::bit_not:
    case Fn::bit_and:
    case Fn::bit_or:
    case Fn::bit_xor: return !is_float(type);
    case Fn::shift_left:
    case Fn::shift_right: return is_integer(type);
    case Fn::floor:
    case Fn::ceil:
    case Fn::round:
    case Fn::sqrt:
    case Fn::fma: return is_float(type);
    default: return is_transcendental(fn) ? is_float(type) : type != DType::boolean;
  }
}

}  // namespace treadle
