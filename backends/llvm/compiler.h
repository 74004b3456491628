#pragma once

#include <string>

#include "base/error.h"
#include "device/modules.h"

namespace treadle::llvm_library {

/// A processor that code is generated for, in LLVM's words.
struct Processor {
  std::string name;
  std::string features;
};

/// What the back ends ask of LLVM. Any thread may call it, and LLVM's fatal errors are exceptions.
struct Compiler {
  Processor (*this_processor)();
  /// Turns what `print_llvm` wrote into an object file. Calls share nothing, so they run in
  /// parallel.
  std::string (*compile_object)(const std::string& source, const Processor& processor);
  /// Turns what `print_spirv` wrote into a SPIR-V 1.2 module. Calls take turns.
  std::string (*compile_spirv)(const std::string& source);
};

/// Opens the module at the first call, so that a program whose kernels are ready does without it.
inline const Compiler& compiler() {
  static const Compiler* const opened = [] {
    try {
      return reinterpret_cast<const Compiler* (*)()>(find_in_module("llvm", "treadle_llvm"))();
    } catch (const Error& error) {
      fail(error.kind(), "compiling kernels takes Treadle's LLVM module: ", error.what());
    }
  }();
  return *opened;
}

}  // namespace treadle::llvm_library
