#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "treadle/descriptor.h"

namespace treadle {

/// What a tag such as "aBcd16b" says.
struct FormatTag {
  std::vector<int> order;  ///< The axes, from the largest stride to the smallest.
  std::vector<Descriptor::Block> blocks;
};

/// Throws unless `text` is a tag, in letters from 'a' on or in one of oneDNN's aliases.
FormatTag parse_format_tag(std::string_view text);
std::string to_string(const FormatTag& tag);

}  // namespace treadle
