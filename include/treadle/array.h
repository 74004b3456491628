#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "treadle/size.h"
#include "treadle/tensor.h"

namespace treadle {

namespace numpy {
struct Places;
struct Subscript;
}  // namespace numpy

/// The type of an array's elements: one of a tensor's, or a pair of floats.
struct ElementType {
  DType real = DType::f32;  ///< For a complex type, that of each part.
  bool complex = false;

  constexpr ElementType() = default;
  // NOLINTNEXTLINE(*-explicit-*): every DType is an element type.
  constexpr ElementType(DType real, bool complex = false) : real(real), complex(complex) {}
  bool operator==(const ElementType&) const = default;
};

inline constexpr ElementType kComplex64{DType::f32, true};
inline constexpr ElementType kComplex128{DType::f64, true};

/// All that tracing knows of an array.
struct ArrayType {
  ElementType dtype;
  Sizes shape;
  /// Whether it comes from plain numbers alone, and so takes the type of any array that it meets.
  bool weak = false;
};

/// As NumPy spells it: "complex64".
TREADLE_API std::string to_string(ElementType type);
/// Such as "float32[2, 3]".
TREADLE_API std::string to_string(const ArrayType& type);

/// `std::complex`, without its header.
template <class T>
concept ComplexNumber = std::floating_point<typename T::value_type> && requires(T z) { z.imag(); };

/// A number of the host language, at its full precision.
struct Number {
  enum class Kind : std::uint8_t { boolean, integer, real, complex };
  Kind kind = Kind::real;
  std::int64_t integer = 0;  ///< Only for the first two kinds.
  double real = 0;           ///< For every kind.
  double imag = 0;
};

/// An immutable array: either elements on a device, or a value in a function that is being traced.
/// Copies are cheap, and share the elements.
class TREADLE_API Array {
 public:
  struct State;

  // NOLINTBEGIN(*-explicit-*): numbers stand wherever arrays do, as weak scalars.
  Array(const Number& number);
  template <std::integral T>
  Array(T value)
      : Array(Number{std::is_same_v<T, bool> ? Number::Kind::boolean : Number::Kind::integer,
                     static_cast<std::int64_t>(value), static_cast<double>(value)}) {}
  Array(std::floating_point auto value)
      : Array(Number{Number::Kind::real, 0, static_cast<double>(value)}) {}
  Array(ComplexNumber auto value)
      : Array(Number{Number::Kind::complex, 0, value.real(), value.imag()}) {}
  Array(const Size& size);
  // NOLINTEND(*-explicit-*)

  /// Shares a tensor's elements, which must not change any more. If `complex`, its last axis holds
  /// the real and the imaginary part.
  explicit Array(const Tensor& tensor, bool complex = false);
  explicit Array(std::shared_ptr<State> state) : state_(std::move(state)) {}
  /// The same for elements that may change between calls. Whatever must outlast a call copies them.
  static Array borrow(const TensorView& view, std::shared_ptr<void> owner, bool complex = false);
  /// Copies `values`, which must fill `shape`.
  template <class T>
  static Array of(std::vector<std::int64_t> shape, const std::vector<T>& values);
  template <class T>
  static Array of(const std::vector<T>& values) {
    return of({static_cast<std::int64_t>(values.size())}, values);
  }

  const ArrayType& type() const;
  ElementType dtype() const { return type().dtype; }
  const Sizes& shape() const { return type().shape; }
  bool is_weak() const { return type().weak; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  const Size& size(int axis) const;
  Size count() const;

  // These need treadle/numpy.h, which also has the operators.
  /// NumPy's `x[1:, k]` is `x[{Slice{1}, k}]`, and JAX's `x.at[k].add(y)` is `x.at({k}).add(y)`.
  Array operator[](std::initializer_list<numpy::Subscript> subscripts) const;
  Array operator[](const numpy::Subscript& subscript) const;
  numpy::Places at(std::initializer_list<numpy::Subscript> subscripts) const;
  Array astype(ElementType dtype) const;
  Array reshape(const Sizes& shape) const;
  /// With the axes reversed.
  Array transpose() const;

  bool is_traced() const;
  /// The number that it was made from, if it was.
  std::optional<Number> number() const;
  /// The full name of the device that holds the elements.
  const std::string& device() const;

  /// The elements where they lie, which must not be written. Complex ones add an axis of 2. A
  /// traced array has elements only if it depends on no argument of `jit`, `vmap` or a loop.
  Tensor tensor() const;
  /// A copy of the elements, which must be of type `T`, in row-major order.
  template <class T>
  std::vector<T> values() const;
  /// The only element.
  Number item() const;
  /// This array, or if it only borrows its elements, a copy on the device where it would be used.
  Array owned() const;

  /// Frees the elements now, for every copy of this array. Any later use is an error.
  void release() const;
  /// Whether it was released, or donated to a call.
  bool is_released() const;

  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

using Arrays = std::vector<Array>;

/// The same elements on `device`, to which computations on them then keep. Other arrays go where
/// they are needed: to the device of another operand, or else to the default one.
TREADLE_API Array device_put(const Array& x, std::string_view device = {});
/// At first TREADLE_DEVICE, else "cpu".
TREADLE_API std::string default_device();
TREADLE_API void set_default_device(std::string_view device);

/// Whether plain numbers and new arrays have 64 bits, rather than 32, unless a type is given.
TREADLE_API bool x64_enabled();
TREADLE_API void enable_x64(bool enabled = true);
inline DType default_float() { return x64_enabled() ? DType::f64 : DType::f32; }
inline DType default_int() { return x64_enabled() ? DType::i64 : DType::i32; }

/// The type, and the elements as nested lists, of which long ones are abridged.
TREADLE_API std::string to_string(const Array& array);

template <class T>
Array Array::of(std::vector<std::int64_t> shape, const std::vector<T>& values) {
  if constexpr (ComplexNumber<T>) {
    std::vector<typename T::value_type> parts;
    for (const T& value : values) parts.insert(parts.end(), {value.real(), value.imag()});
    shape.push_back(2);
    return Array(Tensor::of(std::move(shape), parts), /*complex=*/true);
  } else {
    return Array(Tensor::of(std::move(shape), values));
  }
}

template <class T>
std::vector<T> Array::values() const {
  if (dtype().complex != ComplexNumber<T>) {
    throw Error(ErrorKind::argument,
                "the array holds " + to_string(dtype()) + ", but other values were asked for");
  }
  const Tensor host = tensor().to("cpu");
  if constexpr (ComplexNumber<T>) {
    const auto parts = host.values<typename T::value_type>();
    std::vector<T> all;
    for (std::size_t i = 0; i < parts.size(); i += 2) all.emplace_back(parts[i], parts[i + 1]);
    return all;
  } else {
    const std::span<T> elements = host.values<T>();
    return {elements.begin(), elements.end()};
  }
}

}  // namespace treadle
