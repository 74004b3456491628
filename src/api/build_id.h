#pragma once

#include <string_view>

namespace treadle {

/// The linker's hash of the library or program that holds this code, which changes with any change
/// to the compiler. It is empty if the linker left none.
std::string_view build_id();

}  // namespace treadle
