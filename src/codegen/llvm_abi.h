#pragma once

#include <cstdint>

namespace treadle {

/// The entry point that `print_llvm` writes. It runs the workgroups in [first, end) in ascending
/// order. `arguments` holds the buffers' addresses and then the scalars, and `workgroup_memory` is
/// aligned to `kWorkgroupAlignment`. Its first 8 bytes are 0 at a thread's first call for a launch,
/// and it is left alone between the calls, so a kernel can tell what it has already put there.
using CpuKernel = void (*)(const std::int64_t* arguments, void* workgroup_memory,
                           std::int64_t first, std::int64_t end);

inline constexpr std::int64_t kWorkgroupAlignment = 1024;

/// A source that starts with this line does so little work that optimising it would not pay.
inline constexpr const char* kHaste = "; in haste\n";

/// A kernel that flushes subnormals calls the first of these, and gives its result to the second.
inline constexpr const char* kStartFlushing = "treadle_start_flushing";
inline constexpr const char* kStopFlushing = "treadle_stop_flushing";

/// The entry point that `print_spirv` writes for a kernel that may be recorded. Its one argument
/// points to the buffers' addresses and the scalars, which can then change under a closed command
/// list. A standalone kernel has `kEntryPoint`, and takes them one by one. If either has workgroup
/// memory, that is its last argument.
inline constexpr const char* kRecordedEntryPoint = "treadle_recorded_kernel";

}  // namespace treadle
