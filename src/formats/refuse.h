#pragma once

#include "base/error.h"

namespace treadle::formats {

/// Says why a file of tensors cannot be read.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... why) {
  fail(ErrorKind::argument, why...);
}

}  // namespace treadle::formats
