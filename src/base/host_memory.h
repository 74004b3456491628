#pragma once

#include <sys/sysinfo.h>

#include <cstddef>

namespace treadle {

/// Whether `bytes` are more than the RAM and the swap together. It has to be asked, as a kernel
/// that overcommits grants any size, and kills the process once the pages are touched.
inline bool exceeds_the_machine(std::size_t bytes) {
  constexpr std::size_t kSurelyLess = 64 << 20;  // Not worth a system call.
  struct sysinfo machine{};
  return bytes > kSurelyLess && sysinfo(&machine) == 0 &&
         bytes / machine.mem_unit > machine.totalram + machine.totalswap;
}

}  // namespace treadle
