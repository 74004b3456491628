#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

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

constexpr std::string_view to_string(ErrorKind kind) {
  constexpr std::array kNames{"argument", "model", "unsupported", "device", "memory", "internal"};
  return kNames.at(static_cast<std::size_t>(kind));
}

/// Every failure in Treadle. The object that threw it stays usable.
class TREADLE_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace treadle
