#pragma once

#include <source_location>

#include "base/text.h"
#include "treadle/error.h"

namespace treadle {

/// Throws an `Error` whose message is the parts, joined by `cat`.
template <class... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, cat(parts...));
}

/// Reports a bug in Treadle, as opposed to a fault in what the user gave it.
[[noreturn]] inline void bug(std::string_view what,
                             std::source_location where = std::source_location::current()) {
  fail(ErrorKind::internal, "internal error in ", where.function_name(), ": ", what);
}

/// Checks an invariant of Treadle's own.
inline void ensure(bool condition, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!condition) bug(what, where);
}

}  // namespace treadle
