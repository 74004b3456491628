#pragma once

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#include <memory>
#include <string>

#include "base/error.h"

namespace treadle::llvm_library {

/// Owns a handle of LLVM's C API.
template <class T, class Result>
auto own(T* handle, Result (*dispose)(T*)) {
  return std::unique_ptr<T, Result (*)(T*)>(handle, dispose);
}

/// Copies and frees a string that LLVM returned.
inline std::string take(char* message) {
  return message == nullptr ? "" : own(message, LLVMDisposeMessage).get();
}

/// Consumes an error.
inline std::string take(LLVMErrorRef error) {
  return own(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get();
}

inline void check(LLVMErrorRef error, std::string_view action) {
  if (error != nullptr) fail(ErrorKind::device, "LLVM could not ", action, ": ", take(error));
}

}  // namespace treadle::llvm_library
