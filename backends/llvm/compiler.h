#pragma once

#include <string>

#include "treadle/export.h"

/// What the back ends ask of LLVM. Any thread may call it, and LLVM's fatal errors are exceptions.
namespace treadle::llvm_library {

/// A processor that code is generated for, in LLVM's words.
struct Processor {
  std::string name;
  std::string features;
};

TREADLE_API Processor this_processor();

/// LLVM's version and the passes, for cache keys.
TREADLE_API std::string compiler_identity();

/// Turns what `print_llvm` wrote into an object file. Calls share nothing, so they run in parallel.
TREADLE_API std::string compile_object(const std::string& source, const Processor& processor);

/// Turns what `print_spirv` wrote into a SPIR-V 1.2 module. Calls take turns.
TREADLE_API std::string compile_spirv(const std::string& source);

/// Registers the targets, once.
void initialize();

}  // namespace treadle::llvm_library
