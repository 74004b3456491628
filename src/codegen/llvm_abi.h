#pragma once

#include <cstdint>

namespace treadle {

/// The entry point that `print_llvm` writes. It runs the workgroups in [first, end) in ascending
/// order. `arguments` holds the buffers' addresses and then the scalars, and `workgroup_memory` is
/// aligned to `kWorkgroupAlignment`.
using CpuKernel = void (*)(const std::int64_t* arguments, void* workgroup_memory,
                           std::int64_t first, std::int64_t end);

inline constexpr std::int64_t kWorkgroupAlignment = 1024;

}  // namespace treadle
