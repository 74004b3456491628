#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "treadle/offload/trace.h"
#include "treadle/tensor.h"

/// The values of a kernel. Its lambda runs on the host, where each operation on these is recorded
/// and not done. The recording is then compiled for a device.
namespace treadle::offload {

template <Element T>
class Traced;

using Bool = Traced<bool>;
using Int = Traced<std::int32_t>;
using UInt = Traced<std::uint32_t>;
using Long = Traced<std::int64_t>;
using ULong = Traced<std::uint64_t>;
using Float = Traced<float>;
using Double = Traced<double>;
/// Ids, lengths and positions. A launch is refused if any of those would not fit.
using Index = Int;

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// Whether a host number of type `N` may stand for a `T`. A fraction never becomes an integer.
template <class N, class T>
concept NumberFor = (std::floating_point<T> && (std::floating_point<N> || Integer<N>)) ||
                    (Integer<T> && Integer<N>) || (std::same_as<T, bool> && std::same_as<N, bool>);

namespace trace {

template <class Result, class... Operands>
Traced<Result> apply(Code code, const Operands&... operands) {
  return Traced<Result>(compute(code, dtype_of<Result>(), operands.node()...));
}

template <Element T>
std::uint64_t bits_of(T value) {
  if constexpr (std::integral<T>) {
    return static_cast<std::uint64_t>(value) & (~std::uint64_t{0} >> (64 - 8 * sizeof(T)));
  } else if constexpr (std::floating_point<T>) {
    return std::bit_cast<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>(value);
  } else {
    return value.bits;
  }
}

/// Whether converting `number` to `T` changes it by no more than rounding.
template <class T, class N>
bool keeps(N number) {
  if constexpr (Integer<T>) return std::cmp_equal(+static_cast<T>(number), +number);
  return true;
}

// The operators are friends of bases that values, variables and references share. So they are found
// by their arguments, and any of those three or a host number will do on either side.
// NOLINTBEGIN(bugprone-crtp-constructor-accessibility): they have no state, and cast nothing.

template <class T>
struct Operand {
  using Value = T;

  explicit operator bool() const {
    static_assert(sizeof(T) == 0,
                  "a traced value is not known until the kernel runs, so it cannot steer a native "
                  "if, while or ?:. Use if_, while_ or select");
    return false;
  }
};

template <class T, class V = Traced<T>>
struct Equality : Operand<T> {
  friend auto operator==(V a, V b) { return trace::apply<bool>(Code::equal, a, b); }
  friend auto operator!=(V a, V b) { return trace::apply<bool>(Code::not_equal, a, b); }
};

template <class T, class V = Traced<T>>
struct Arithmetic : Equality<T> {
  friend V operator-(V a) { return trace::apply<T>(Code::neg, a); }
  friend V operator+(V a, V b) { return trace::apply<T>(Code::add, a, b); }
  friend V operator-(V a, V b) { return trace::apply<T>(Code::sub, a, b); }
  friend V operator*(V a, V b) { return trace::apply<T>(Code::mul, a, b); }
  /// Integers truncate, and dividing one by 0 gives 0.
  friend V operator/(V a, V b) { return trace::apply<T>(Code::div, a, b); }
  friend V operator%(V a, V b) { return trace::apply<T>(Code::rem, a, b); }
  friend auto operator<(V a, V b) { return trace::apply<bool>(Code::less, a, b); }
  friend auto operator>(V a, V b) { return trace::apply<bool>(Code::less, b, a); }
  friend auto operator<=(V a, V b) { return trace::apply<bool>(Code::less_equal, a, b); }
  friend auto operator>=(V a, V b) { return trace::apply<bool>(Code::less_equal, b, a); }
  friend V abs(V a) { return trace::apply<T>(Code::abs, a); }
  friend V min(V a, V b) { return trace::apply<T>(Code::min, a, b); }
  friend V max(V a, V b) { return trace::apply<T>(Code::max, a, b); }
  friend V clamp(V a, V low, V high) { return min(max(a, low), high); }
};

template <class T, class V = Traced<T>>
struct Bitwise {
  friend V operator&(V a, V b) { return trace::apply<T>(Code::bit_and, a, b); }
  friend V operator|(V a, V b) { return trace::apply<T>(Code::bit_or, a, b); }
  friend V operator^(V a, V b) { return trace::apply<T>(Code::bit_xor, a, b); }
};

/// Floats of 16 bits are only storage: they can be moved, selected and cast.
template <class T, class V = Traced<T>>
struct Operators : Operand<T> {};

/// Both sides of && and || are always computed.
template <std::same_as<bool> T, class V>
struct Operators<T, V> : Equality<T>, Bitwise<T> {
  friend V operator!(V a) { return trace::apply<T>(Code::bit_not, a); }
  friend V operator&&(V a, V b) { return a & b; }
  friend V operator||(V a, V b) { return a | b; }
};

template <Integer T, class V>
struct Operators<T, V> : Arithmetic<T>, Bitwise<T> {
  friend V operator~(V a) { return trace::apply<T>(Code::bit_not, a); }
  friend V operator<<(V a, V b) { return trace::apply<T>(Code::shift_left, a, b); }
  friend V operator>>(V a, V b) { return trace::apply<T>(Code::shift_right, a, b); }
};

template <std::floating_point T, class V>
struct Operators<T, V> : Arithmetic<T> {
  /// a * b + c, rounded once. Nothing else is ever fused.
  friend V fma(V a, V b, V c) { return trace::apply<T>(Code::fma, a, b, c); }
  friend V pow(V a, V b) { return trace::apply<T>(Code::pow, a, b); }
  friend V floor(V a) { return trace::apply<T>(Code::floor, a); }
  friend V ceil(V a) { return trace::apply<T>(Code::ceil, a); }
  /// Halves go to the even neighbour.
  friend V rint(V a) { return trace::apply<T>(Code::round, a); }
  friend V sqrt(V a) { return trace::apply<T>(Code::sqrt, a); }
  friend V exp(V a) { return trace::apply<T>(Code::exp, a); }
  friend V expm1(V a) { return trace::apply<T>(Code::expm1, a); }
  friend V log(V a) { return trace::apply<T>(Code::log, a); }
  friend V log1p(V a) { return trace::apply<T>(Code::log1p, a); }
  friend V erf(V a) { return trace::apply<T>(Code::erf, a); }
  friend V sigmoid(V a) { return trace::apply<T>(Code::sigmoid, a); }
  friend V sin(V a) { return trace::apply<T>(Code::sin, a); }
  friend V cos(V a) { return trace::apply<T>(Code::cos, a); }
  friend V tan(V a) { return trace::apply<T>(Code::tan, a); }
  friend V asin(V a) { return trace::apply<T>(Code::asin, a); }
  friend V acos(V a) { return trace::apply<T>(Code::acos, a); }
  friend V atan(V a) { return trace::apply<T>(Code::atan, a); }
  friend V sinh(V a) { return trace::apply<T>(Code::sinh, a); }
  friend V cosh(V a) { return trace::apply<T>(Code::cosh, a); }
  friend V tanh(V a) { return trace::apply<T>(Code::tanh, a); }
  friend V asinh(V a) { return trace::apply<T>(Code::asinh, a); }
  friend V acosh(V a) { return trace::apply<T>(Code::acosh, a); }
  friend V atanh(V a) { return trace::apply<T>(Code::atanh, a); }
};

// NOLINTEND(bugprone-crtp-constructor-accessibility)

/// The element type of a value, a variable, a reference or a host number.
template <class X>
struct Held : std::type_identity<X> {};
template <class X>
  requires std::derived_from<X, Operand<typename X::Value>>
struct Held<X> : std::type_identity<typename X::Value> {};

}  // namespace trace

template <class X>
using ValueOf = typename trace::Held<X>::type;

/// One thread's value of type `T`. It never changes, and lasts to the end of the block that made
/// it.
template <Element T>
class Traced : public trace::Operators<T> {
 public:
  /// A constant of the compiled kernel. Throws if an integer does not fit.
  template <NumberFor<T> N>
  Traced(N number)  // NOLINT(*-explicit-*): a number is a value.
      : node_(trace::constant(dtype_of<T>(), trace::bits_of(static_cast<T>(number)))) {
    if (!trace::keeps<T>(number)) trace::refuse_number(dtype_of<T>(), static_cast<double>(number));
  }
  explicit Traced(trace::Node node) : node_(node) {}
  Traced(const Traced&) = default;
  /// Assigning would take effect once, on the host, whatever the branch or loop. Use a `Var`.
  Traced& operator=(const Traced&) = delete;
  ~Traced() = default;

  trace::Node node() const { return node_; }

 private:
  trace::Node node_;
};

/// Integers wrap. A float that becomes an integer is truncated and saturates, and NaN gives 0.
template <Element To, class X>
Traced<To> cast(const X& value) {
  return trace::apply<To>(trace::Code::cast, Traced<ValueOf<X>>(value));
}

template <Element To, class X>
  requires(sizeof(To) == sizeof(ValueOf<X>) && !std::same_as<To, bool> &&
           !std::same_as<ValueOf<X>, bool>)
Traced<To> bitcast(const X& value) {
  return trace::apply<To>(trace::Code::bitcast, Traced<ValueOf<X>>(value));
}

/// `condition ? yes : no`, except that both are computed.
template <class Yes, class No,
          class T = ValueOf<std::conditional_t<std::is_arithmetic_v<Yes>, No, Yes>>>
Traced<T> select(Bool condition, const Yes& yes, const No& no) {
  return trace::apply<T>(trace::Code::select, condition, Traced<T>(yes), Traced<T>(no));
}

}  // namespace treadle::offload
