#pragma once

#include <functional>
#include <string>

#include "treadle/export.h"

namespace treadle {

/// What the binding of another language, such as Python, tells array programs about it.
struct Frontend {
  /// Where the user's code now is, such as "model.py:12". Errors at run time quote it.
  std::string (*location)() = nullptr;
  /// Runs long work that calls nothing of the user's, and lets the language's other threads run.
  void (*run_unlocked)(const std::function<void()>& work) = nullptr;
};

/// Call it before any array is made.
TREADLE_API void set_frontend(const Frontend& frontend);

}  // namespace treadle
