#include <algorithm>
#include <cctype>

#include "onnx/operators/activations.h"
#include "ops/logarithms.h"

namespace treadle::onnx {
namespace {

/// An operator that is one scalar function.
Operator plain(std::string_view type, Fn fn) {
  return {type, [fn](const Call& call) {
            const Arrays operands = call.arrays();
            require(std::ssize(operands) == arity(fn), "it takes ", arity(fn), " inputs");
            return map(fn, {operands.begin(), operands.end()});
          }};
}

Array combine_all(const Call& call, Fn fn) {
  Array result = call[0];
  for (int i = 1; i < std::ssize(call.values()); ++i) result = map(fn, {result, call[i]});
  return result;
}

/// An operator of several steps on its first input, which round only once.
Operator activation(std::string_view type, Array (*body)(const Call& call, const Array& x)) {
  return {type,
          [body](const Call& call) { return cast(body(call, widen(call[0])), call[0].dtype()); }};
}

Array hard_sigmoid(const Array& x, double slope, double offset) {
  return clip(x * slope + offset, 0, 1);
}

Array elu(const Array& x, double alpha) { return where(x < 0, expm1(x) * alpha, x); }

using X = const Array&;
constexpr auto kActivations = std::to_array<Activation>({
    {"Affine", [](X x, double a, double b) { return x * a + b; }, 2, {1, 0}},
    {"Clip", [](X x, double a, double b) { return clip(x, a, b); }, 2, {-kInfinity, kInfinity}},
    {"Elu", [](X x, double a, double) { return elu(x, a); }, 1, {1}},
    {"HardSigmoid", hard_sigmoid, 2, {0.2, 0.5}},
    {"LeakyRelu", [](X x, double a, double) { return where(x < 0, x * a, x); }, 1, {0.01}},
    {"Relu", [](X x, double, double) { return relu(x); }},
    {"ScaledTanh", [](X x, double a, double b) { return tanh(x * b) * a; }, 2, {1, 1}},
    {"Sigmoid", [](X x, double, double) { return sigmoid(x); }},
    {"Softplus", [](X x, double, double) { return softplus(x); }},
    {"Softsign", [](X x, double, double) { return x / (abs(x) + 1); }},
    {"Tanh", [](X x, double, double) { return tanh(x); }},
    {"ThresholdedRelu", [](X x, double a, double) { return where(x > a, x, 0); }, 1, {1}},
});

/// The operator that has the name of one of those.
Operator activation(std::string_view type) {
  return {type, [&named = activation_named(type)](const Call& call) {
            return cast(named.apply(widen(call[0]), call.real("alpha", named.defaults[0]),
                                    call.real("beta", named.defaults[1])),
                        call[0].dtype());
          }};
}

Array parametric_relu(const Call& call) {
  const Array x = call[0];
  const bool by_channel = call.opset() < 7 && x.rank() > 1;
  return where(x < 0, x * (by_channel ? along(call[1], 1, x.rank()) : call[1]), x);
}

Array pow(const Call& call) {
  const std::optional<FoldedElement> exponent = call.peek(1);
  const auto* scalar = exponent ? std::get_if<Scalar>(&*exponent) : nullptr;
  if (scalar == nullptr || call[1].rank() > call[0].rank()) return power(call[0], call[1]);
  return power(call[0], scalar->to_double());
}

Array clip_between(const Call& call) {
  Array x = call[0];
  if (const auto* low = call.find<double>("min")) x = maximum(x, *low);
  if (const auto* high = call.find<double>("max")) x = minimum(x, *high);
  if (call.has(1)) x = maximum(x, reshape(call[1], {}));
  if (call.has(2)) x = minimum(x, reshape(call[2], {}));
  return x;
}

Array is_inf(const Call& call) {
  const Array x = call[0];
  Array found = full(call.graph(), {DType::boolean, x.shape()}, false);
  if (call.flag("detect_positive", true)) found = found | equal(x, kInfinity);
  if (call.flag("detect_negative", true)) found = found | equal(x, -kInfinity);
  return found;
}

Array swish(const Call& call, const Array& x) {
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? silu(x) : x * sigmoid(x * alpha);
}

Array gelu_of(const Call& call, const Array& x) {
  return call.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(x) : gelu(x);
}

}  // namespace

const Activation& activation_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Activation& known : kActivations) {
    if (std::ranges::equal(known.name, name, {}, lower, lower)) return known;
  }
  fail(ErrorKind::unsupported, "the activation \"", name, "\" is not supported");
}

Operators elementwise_operators() {
  return {
      plain("Abs", Fn::abs),
      plain("Acos", Fn::acos),
      plain("Acosh", Fn::acosh),
      plain("Add", Fn::add),
      plain("And", Fn::bit_and),
      plain("Asin", Fn::asin),
      plain("Asinh", Fn::asinh),
      plain("Atan", Fn::atan),
      plain("Atanh", Fn::atanh),
      plain("BitwiseAnd", Fn::bit_and),
      plain("BitwiseNot", Fn::bit_not),
      plain("BitwiseOr", Fn::bit_or),
      plain("BitwiseXor", Fn::bit_xor),
      plain("Ceil", Fn::ceil),
      plain("Cos", Fn::cos),
      plain("Cosh", Fn::cosh),
      plain("Div", Fn::div),
      plain("Equal", Fn::equal),
      plain("Erf", Fn::erf),
      plain("Exp", Fn::exp),
      plain("Expm1", Fn::expm1),
      plain("Floor", Fn::floor),
      plain("Less", Fn::less),
      plain("LessOrEqual", Fn::less_equal),
      plain("Log1p", Fn::log1p),
      plain("Mul", Fn::mul),
      plain("Neg", Fn::neg),
      plain("Not", Fn::bit_not),
      plain("Or", Fn::bit_or),
      plain("Round", Fn::round),
      plain("Sigmoid", Fn::sigmoid),
      plain("Sin", Fn::sin),
      plain("Sinh", Fn::sinh),
      plain("Sqrt", Fn::sqrt),
      plain("Sub", Fn::sub),
      plain("Tan", Fn::tan),
      plain("Tanh", Fn::tanh),
      plain("Where", Fn::select),
      plain("Xor", Fn::bit_xor),

      {"BitShift",
       [](const Call& call) {
         const bool left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
         return map(left ? Fn::shift_left : Fn::shift_right, {call[0], call[1]});
       }},
      {"Clip", clip_between},
      {"Greater", [](const Call& call) { return call[0] > call[1]; }},
      {"GreaterOrEqual", [](const Call& call) { return call[0] >= call[1]; }},
      {"IsInf", is_inf},
      {"IsNaN", [](const Call& call) { return is_nan(call[0]); }},
      {"Log", [](const Call& call) { return precise_log(call[0]); }},
      {"Max", [](const Call& call) { return combine_all(call, Fn::max); }},
      {"Mean", [](const Call& call) { return combine_all(call, Fn::add) / call.values().size(); }},
      {"Min", [](const Call& call) { return combine_all(call, Fn::min); }},
      {"Mod",
       [](const Call& call) {
         return call.flag("fmod") ? call[0] % call[1] : mod(call[0], call[1]);
       }},
      {"Pow", pow},
      {"Reciprocal", [](const Call& call) { return 1 / call[0]; }},
      {"Sign", [](const Call& call) { return sign(call[0]); }},
      {"Sum", [](const Call& call) { return combine_all(call, Fn::add); }},

      {"Gelu", [](const Call& call) { return gelu_of(call, call[0]); }},
      {"PRelu", parametric_relu},
      {"Relu", [](const Call& call) { return relu(call[0]); }},
      {"Softplus", [](const Call& call) { return softplus(call[0]); }},
      activation("Celu",
                 [](const Call& call, const Array& x) {
                   const double alpha = call.real("alpha", 1);
                   return where(x < 0, expm1(x / alpha) * alpha, x);
                 }),
      activation("Elu"),
      activation("HardSigmoid"),
      activation("HardSwish", [](const Call& /*call*/,
                                 const Array& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }),
      activation("LeakyRelu"),
      activation("Mish",
                 [](const Call& /*call*/, const Array& x) { return x * tanh(softplus(x)); }),
      activation("Selu",
                 [](const Call& call, const Array& x) {
                   return elu(x, call.real("alpha", 1.6732632423543772)) *
                          call.real("gamma", 1.0507009873554805);
                 }),
      activation("Shrink",
                 [](const Call& call, const Array& given) {
                   const Array x = is_float(given.dtype()) ? given : cast(given, DType::f64);
                   const double limit = call.real("lambd", 0.5);
                   const double bias = call.real("bias", 0);
                   return where(x < -limit, x + bias, where(x > limit, x - bias, 0));
                 }),
      activation("Softsign"),
      activation("Swish", swish),
      activation("SwiGLU",
                 [](const Call& call, const Array& x) { return swish(call, x) * widen(call[1]); }),
      activation("GeGLU", [](const Call& call,
                             const Array& x) { return gelu_of(call, x) * widen(call[1]); }),
      activation("ThresholdedRelu"),
  };
}

}  // namespace treadle::onnx
