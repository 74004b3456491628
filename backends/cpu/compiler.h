#pragma once

#include <string>

#include "host.h"

namespace treadle::cpu {

/// Registers the host's target, and turns LLVM's fatal errors into exceptions.
void initialize_llvm();

/// LLVM's version and the passes, for cache keys.
std::string compiler_identity();

/// Turns LLVM IR into an object file. Calls share nothing, so they run in parallel.
std::string compile_object(const std::string& source, const Processor& processor);

}  // namespace treadle::cpu
