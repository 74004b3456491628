#pragma once

#include <dlfcn.h>

#include "base/error.h"

/// Declares a member of a `Library` that points to the function of its name. NVIDIA's headers
/// rename functions to their current versions with macros, which are expanded on the way.
#define TREADLE_IMPORT(function) TREADLE_IMPORT_AS_EXPANDED(function)
#define TREADLE_IMPORT_AS_EXPANDED(function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>(find(#function))
/// The same, for a function that no header declares.
#define TREADLE_IMPORT_AS(function, ...) \
  std::type_identity_t<__VA_ARGS__> function = reinterpret_cast<__VA_ARGS__>(find(#function))

namespace treadle {

/// A shared library that is opened at run time, so that machines without it can load this module.
/// It stays open for good.
class Library {
 protected:
  Library(const char* file, const char* remedy)
      : file_(file), remedy_(remedy), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    // The system names a library by its path once it has found it.
    const std::string_view reason = dlerror();
    if (reason.starts_with(file)) fail(ErrorKind::device, file, " was not found (", remedy, ")");
    fail(ErrorKind::device, file, " could not be loaded: ", reason);
  }

  void* find(const char* name) const {
    void* function = dlsym(handle_, name);
    if (function == nullptr) fail(ErrorKind::device, file_, " lacks ", name, " (", remedy_, ")");
    return function;
  }

 private:
  const char* file_;
  const char* remedy_;
  void* handle_;
};

}  // namespace treadle
