#pragma once

#include "formats/file.h"

namespace treadle::formats {

/// XXH3, of 64 bits. With a `holder`, the pages that it has read are given back.
std::uint64_t checksum(std::string_view content, const File* holder = nullptr);

}  // namespace treadle::formats
