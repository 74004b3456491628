#pragma once

#include <string>
#include <string_view>

#include "treadle/tensor.h"

namespace treadle::cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// Reads any version of the format, in either byte order and either order of axes.
Tensor decode_npy(std::string_view file);
std::string encode_npy(const Tensor& tensor);

}  // namespace treadle::cli
