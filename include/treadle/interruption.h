#pragma once

#include <exception>
#include <functional>

#include "treadle/export.h"

namespace treadle {

/// Ends a call that an `Interruption` has stopped. Nothing has failed, so it is no `Error`. What
/// was called stays usable, but memory that the call was to write holds anything.
class TREADLE_API Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "the call was interrupted"; }
};

/// While it lives, this thread's calls into Treadle ask `wanted` again and again, as they compile
/// and between kernels, and throw `Interrupted` once it says yes. So do those around it.
///
///     const Interruption interruption([&] { return token.stop_requested(); });
///     session.run(feeds);
class TREADLE_API Interruption {
 public:
  explicit Interruption(std::function<bool()> wanted);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  /// Throws `Interrupted` if one of this thread's is wanted. A long host function may call it too.
  static void check();
  /// Whether this thread has any.
  static bool is_possible();

 private:
  std::function<bool()> wanted_;
  const Interruption* outer_;
};

}  // namespace treadle
