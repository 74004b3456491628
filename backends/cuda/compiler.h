#pragma once

#include <string>

#include "device/target.h"

/// The part of the CUDA back end that needs no GPU and no driver.
namespace treadle::cuda {

/// A GPU of compute capability `capability`, such as 90 for 9.0.
Target describe(int capability, int multiprocessors, std::int64_t shared_bytes);

inline Target a100() { return describe(80, 108, 166'912); }
inline Target h100() { return describe(90, 132, 232'448); }

/// NVRTC's version and options. Throws if NVRTC is missing.
std::string compiler_identity();

/// Compiles CUDA C to a cubin. Threads may call it at the same time.
std::string compile(const std::string& source, const Target& target);

}  // namespace treadle::cuda
