#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "treadle/export.h"

namespace treadle {

enum class ErrorKind : std::uint8_t {
  argument,     ///< A feed, option or index that the caller gave is wrong.
  model,        ///< A file is missing, damaged or inconsistent.
  unsupported,  ///< The request is valid, but Treadle cannot do it.
  device,       ///< A device is missing, or its driver failed.
  memory,       ///< There is too little memory.
  internal,     ///< A bug in Treadle.
};

/// Every failure in Treadle. The object that threw it stays usable.
class TREADLE_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace treadle
