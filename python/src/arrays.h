#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "bindings.h"
#include "treadle/array.h"

/// With this header, a bound function may take and give `Array`, `ElementType` and `Size`, and
/// vectors and optionals of them:
///
/// - An `Array` comes from a treadle.Array, a number, a size or a NumPy array or scalar. NumPy's
///   elements are borrowed for the call, and copied if they are returned.
/// - An `ElementType` comes from whatever `numpy.dtype` takes, and becomes a `numpy.dtype`.
/// - A `Size` comes from anything with `__index__`, and becomes an `int` unless it is symbolic.
namespace treadle::python {

/// What an instance of treadle.Array holds.
struct ArrayObject {
  Array array;
};

// array.cpp
std::optional<Array> find_array(nb::handle value);
/// Throws a TypeError if `value` is no array.
Array to_array(nb::handle value);
nb::object from_array(const Array& array);
/// Keeps `object` alive. Any thread may drop the result.
std::shared_ptr<void> share(nb::object object);
void bind_array(nb::module_& module);

// jit.cpp
void bind_jit(nb::module_& module);

// transforms.cpp
void bind_transforms(nb::module_& module);

// training.cpp
void bind_training(nb::module_& parent);

// size.cpp
std::optional<Size> find_size(nb::handle value);
bool is_symbolic_size(nb::handle value);
nb::object from_size(const Size& size);
void bind_size(nb::module_& module);

// numpy.cpp
std::optional<Array> borrow_numpy(nb::handle value);
std::optional<ElementType> find_element_type(nb::handle dtype);
nb::object numpy_dtype(ElementType type);

/// A C++ function that calls `callable`, and gives its result through `convert`. Any thread may
/// keep and call it.
template <class Convert>
auto calling(nb::handle callable, Convert convert) {
  return [held = share(nb::borrow(callable)), convert](const auto&... arguments) {
    const nb::gil_scoped_acquire locked;
    return convert(nb::handle(static_cast<PyObject*>(held.get()))(arguments...));
  };
}

/// A caster for a type that the two functions convert.
template <class T, std::optional<T> (*Find)(nb::handle), auto Make>
struct Caster {
  using Value = T;
  static constexpr auto Name = nb::detail::const_name("object");  // NOLINT(*-naming)
  template <class U>
  using Cast = nb::detail::movable_cast_t<U>;
  template <class U>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle source, std::uint32_t, nb::detail::cleanup_list*) noexcept {
    try {
      value = Find(source);
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): nanobind names the argument.
    }
    return value.has_value();
  }
  static nb::handle from_cpp(const T& source, nb::rv_policy, nb::detail::cleanup_list*) {
    return Make(source).release();
  }
  explicit operator T*() { return &*value; }
  explicit operator T&() { return *value; }
  explicit operator T&&() { return std::move(*value); }

  std::optional<T> value;
};

inline nb::object from_element_type(ElementType type) { return numpy_dtype(type); }

}  // namespace treadle::python

namespace nanobind::detail {

template <>
struct type_caster<treadle::Array>
    : treadle::python::Caster<treadle::Array, treadle::python::find_array,
                              treadle::python::from_array> {
  static constexpr auto Name = const_name("ArrayLike");  // NOLINT(*-naming)
};

template <>
struct type_caster<treadle::Size>
    : treadle::python::Caster<treadle::Size, treadle::python::find_size,
                              treadle::python::from_size> {
  static constexpr auto Name = const_name("int");  // NOLINT(*-naming)
};

template <>
struct type_caster<treadle::ElementType>
    : treadle::python::Caster<treadle::ElementType, treadle::python::find_element_type,
                              treadle::python::from_element_type> {
  static constexpr auto Name = const_name("DTypeLike");  // NOLINT(*-naming)
};

}  // namespace nanobind::detail
