#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "arrays.h"
#include "treadle/numpy/types.h"
#include "treadle/signal.h"

/// Binds functions whose arguments a Python wrapper has already put in order. All of them share one
/// of nanobind's functions, so that hundreds compile in seconds.
namespace treadle::python {

/// `From<T>::convert` makes a `T` of a Python value, or throws a TypeError.
template <class T>
struct From {
  static T convert(nb::handle value);
};
template <>
Array From<Array>::convert(nb::handle value);
template <>
Size From<Size>::convert(nb::handle value);
template <>
ElementType From<ElementType>::convert(nb::handle value);
template <>
bool From<bool>::convert(nb::handle value);
template <>
int From<int>::convert(nb::handle value);
template <>
std::int64_t From<std::int64_t>::convert(nb::handle value);
template <>
double From<double>::convert(nb::handle value);
template <>
std::string_view From<std::string_view>::convert(nb::handle value);
template <>
numpy::Over From<numpy::Over>::convert(nb::handle value);

template <class T>
T from(nb::handle value) {
  if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(From<int>::convert(value));
  } else {
    return From<T>::convert(value);
  }
}

template <class T>
struct From<std::optional<T>> {
  static std::optional<T> convert(nb::handle value) {
    return value.is_none() ? std::nullopt : std::optional(from<T>(value));
  }
};

template <class T>
struct From<std::vector<T>> {
  static std::vector<T> convert(nb::handle value) {
    std::vector<T> items;
    for (const nb::handle item : value) items.push_back(from<T>(item));
    return items;
  }
};

/// Fills `fields` from the items of a sequence.
template <class... Ts>
void unpack(nb::handle sequence, Ts&... fields) {
  int position = 0;
  ((fields = from<Ts>(sequence[position++])), ...);
}

inline nb::object to_python(const Array& array) { return from_array(array); }
inline nb::object to_python(const Size& size) { return from_size(size); }
inline nb::object to_python(const treadle::signal::Filtered& filtered) {
  return nb::make_tuple(from_array(filtered.output), from_array(filtered.state));
}
template <class T>
nb::object to_python(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(to_python(item));
  return nb::tuple(list);
}

using Erased = void (*)();
/// `call` converts the arguments, of which there are `arity`, and passes them to `function`.
void bind_erased(nb::module_& module, const char* name, Erased function, std::size_t arity,
                 nb::object (*call)(Erased, const nb::args&));

template <class Result, class... Parameters>
void bind(nb::module_& module, const char* name, Result (*function)(Parameters...)) {
  const auto call = [](Erased erased, const nb::args& arguments) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return to_python(reinterpret_cast<Result (*)(Parameters...)>(erased)(
          from<std::remove_cvref_t<Parameters>>(arguments[I])...));
    }(std::index_sequence_for<Parameters...>());
  };
  bind_erased(module, name, reinterpret_cast<Erased>(function), sizeof...(Parameters), call);
}

// library.cpp
void bind_library(nb::module_& parent);
// numerics.cpp
void bind_numerics(nb::module_& parent);

}  // namespace treadle::python
