#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

namespace treadle {

/// Shows progress on standard error once work has gone on for a while: as one line that rewrites
/// itself on a terminal, and as a line now and then in a log.
class ProgressLine {
 public:
  static bool is_on_terminal() { return isatty(STDERR_FILENO) != 0; }

  void operator()(std::string_view stage, int done, int total) {
    using namespace std::chrono_literals;
    const auto now = std::chrono::steady_clock::now();
    if (done == total) {
      if (on_terminal_) std::fputs("\r\033[K", stderr);
    } else if (now - shown_ > (on_terminal_ ? 100ms : 2000ms)) {
      shown_ = now;
      std::fprintf(stderr, on_terminal_ ? "\r%s %d/%d\033[K" : "%s %d/%d\n",
                   std::string(stage).c_str(), done, total);
    }
  }

 private:
  bool on_terminal_ = is_on_terminal();
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

}  // namespace treadle
