#pragma once

#include <string>

#include "device/target.h"
#include "llvm/compiler.h"

namespace treadle::cpu {

using llvm_library::Processor;

/// This machine's processor, or the lesser one that TREADLE_CPU_ISA asks for.
Processor host_processor();
/// It has a core for each thread that this process may keep busy, or as TREADLE_THREADS says.
Target host_target(const Processor& processor);
/// The maker's name for the processor.
std::string host_description();

}  // namespace treadle::cpu
