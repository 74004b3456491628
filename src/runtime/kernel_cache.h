#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/device.h"
#include "kernel/ir.h"
#include "treadle/progress.h"

namespace treadle {

struct CompiledKernel {
  std::shared_ptr<Device> device;
  std::string source;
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
  std::map<std::string, std::string_view> binaries;  ///< By `digest_of`.
};

/// Tells kernels apart on one device.
std::string digest_of(const kernel::Kernel& kernel, std::string_view source);

/// Loads the kernels onto the device. Those that are neither there already, nor `ready`, nor in the
/// disk cache are compiled, each once and all in parallel. If any are `ready`, all were written for
/// that target.
CompiledKernels load_kernels(const std::shared_ptr<Device>& device,
                             std::span<const kernel::Kernel* const> kernels,
                             const Progress& progress = {}, const ReadyKernels* ready = nullptr);

/// Calls `work` for 0, 1, ... `count` - 1 on threads of its own, and throws what any call threw.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace treadle
