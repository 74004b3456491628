#pragma once

#include <string>

#include "treadle/flat/transforms.h"

namespace treadle::debug {

/// Prints a line to the standard output each time that the program gets here. Each "{}" stands for
/// the next array.
TREADLE_API void print(const std::string& format, const Arrays& arrays = {});

}  // namespace treadle::debug
