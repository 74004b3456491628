#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "formats/refuse.h"

namespace treadle::formats {

using Json = nlohmann::json;

/// Parses the object that messages call `what`.
inline Json parse_object(std::string_view text, std::string_view what, int deepest) {
  // The library would build a tree of any depth first.
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      quoted = !quoted;
    } else if (!quoted) {
      depth += int{text[i] == '[' || text[i] == '{'} - int{text[i] == ']' || text[i] == '}'};
      if (depth > deepest) refuse(what, " nests deeper than the limit of ", deepest);
    }
  }
  Json object = Json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) refuse(what, " is not valid JSON");
  return object;
}

}  // namespace treadle::formats
