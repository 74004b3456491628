#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>

namespace treadle {

/// The shortest text that reads back as `value`.
std::string to_string(double value);

/// Appends text, a number, anything with a `to_string`, or a range of those as "[a, b]".
template <class T>
void append(std::string& text, const T& part) {
  if constexpr (std::convertible_to<const T&, std::string_view> || std::same_as<T, char>) {
    text += part;
  } else if constexpr (std::is_integral_v<T>) {
    text += std::to_string(part);
  } else if constexpr (requires { part.begin(); }) {
    const char* separator = "";
    text += '[';
    for (const auto& item : part) {
      text += separator;
      append(text, item);
      separator = ", ";
    }
    text += ']';
  } else {
    text += to_string(part);
  }
}

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    append(text, item);
    first = false;
  }
  return text;
}

}  // namespace treadle
