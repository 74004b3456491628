#pragma once

#include <string_view>

#include "device/device.h"

namespace treadle {

/// The address of `symbol` in libtreadle_NAME.so, which lies beside Treadle's other libraries.
/// Throws `ErrorKind::device` with the bare reason. Modules are never unloaded: their threads and
/// their devices' memory may outlive any owner.
void* find_in_module(std::string_view name, const char* symbol);

const Backend& load_backend(std::string_view name);

}  // namespace treadle
