#pragma once

#include <string>
#include <string_view>

#include "treadle/error.h"

namespace treadle {

/// Thrown by a run whose data is too wild for a shortcut in its program. Its outputs mean nothing.
/// Run a program without shortcuts instead: see `without_winograd`.
class Untamed : public Error {
 public:
  /// A program reports it as an index out of range, in a node of this origin.
  static constexpr std::string_view kOrigin = "the test of a convolution's input";

  Untamed() : Error(ErrorKind::internal, std::string(kOrigin) + " failed") {}
};

}  // namespace treadle
