#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "device/device.h"
#include "kernel/ir.h"
#include "treadle/progress.h"

namespace treadle {

/// A kernel in a target's language.
struct Printed {
  std::string digest;  ///< Tells kernels apart on one device.
  /// Few need the source once there is a binary, so a stored kernel is printed only when asked.
  std::function<std::string()> source;
};
using Listing = std::unordered_map<const kernel::Kernel*, Printed>;

/// Prints those of the kernels that `listing` lacks, in parallel. A CPU's in `haste` will be
/// compiled quickly, and run slowly.
void print_kernels(std::span<const kernel::Kernel* const> kernels, const Target& target,
                   Listing& listing, bool haste = false);

struct CompiledKernel {
  std::shared_ptr<Device> device;
  std::function<std::string()> source;
  std::unique_ptr<LoadedKernel> loaded;
  int threads = 1;
  std::int64_t workgroup_bytes = 0;
  bool cooperative = false;
  std::vector<bool> writes = {};  ///< By buffer argument.
};
using CompiledKernels = std::vector<std::shared_ptr<const CompiledKernel>>;

/// Binaries that were compiled ahead, for a target whose code a device runs.
struct ReadyKernels {
  Target target;
  std::map<std::string, std::string_view> binaries;  ///< By digest.
};

/// Loads the kernels onto the device. Those that are neither there already, nor `ready`, nor in the
/// disk cache are compiled, each once and all in parallel. If any are `ready`, all were written for
/// that target. Those in `listing` are not printed again.
CompiledKernels load_kernels(const std::shared_ptr<Device>& device,
                             std::span<const kernel::Kernel* const> kernels,
                             const Progress& progress = {}, const ReadyKernels* ready = nullptr,
                             Listing listing = {});

/// Calls `work` for 0, 1, ... `count` - 1 on threads of its own, and throws what any call threw.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace treadle
