#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/refuse.h"

namespace treadle::formats {

/// Null, a plain value or a list.
struct Setting {
  using List = std::vector<Setting>;
  std::variant<std::monostate, bool, std::int64_t, double, std::string, List> value;
};

/// As JSON.
std::string to_string(const Setting& setting);

/// Named values, as a model's configuration and a GGUF file's metadata are. Its errors are those of
/// the readers in tensors.h.
struct Settings {
  std::map<std::string, Setting, std::less<>> entries;

  /// Reads a JSON object. A member of an inner object is called "outer.inner".
  static Settings parse(std::string_view json);
  /// As one flat JSON object.
  std::string json() const;

  /// Null unless it is there and is not null.
  const Setting* find(std::string_view key) const;

  // These throw if the setting has another type.
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::int64_t> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  /// A single value counts as a list of one, and none as an empty list.
  std::vector<std::int64_t> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
};

/// A user's text, quoted and cut to a length that suits a message.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  return cat('"', text.substr(0, kLongest), text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace treadle::formats
