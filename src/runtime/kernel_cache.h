#pragma once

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
};
using CompiledKernels = std::vector<std::shared_ptr<const CompiledKernel>>;

/// Loads the kernels onto the device. Those that are neither there already nor in the disk cache
/// are compiled, each once and all in parallel.
CompiledKernels load_kernels(const std::shared_ptr<Device>& device,
                             std::span<const kernel::Kernel* const> kernels,
                             const Progress& progress = {});

}  // namespace treadle
