#pragma once

#include <string_view>

#include "treadle/devices.h"
#include "treadle/error.h"
#include "treadle/host_function.h"
#include "treadle/interruption.h"
#include "treadle/memory.h"
#include "treadle/session.h"
#include "treadle/tensor.h"

namespace treadle {

/// The library's version, such as "0.1.0".
TREADLE_API std::string_view version();

}  // namespace treadle
