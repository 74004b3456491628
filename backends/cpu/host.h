#pragma once

#include <string>

#include "device/target.h"

namespace treadle::cpu {

/// This machine, with a core for each thread that this process may keep busy, or as TREADLE_THREADS
/// says.
Target host_target();
/// The maker's name for the processor.
std::string host_description();

}  // namespace treadle::cpu
