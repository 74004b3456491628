#pragma once

#include "cuda/driver.h"
#include "device/device.h"

namespace treadle::cuda {

struct Function : LoadedKernel {
  Owned<CUmodule> module;
  CUfunction handle = nullptr;
  /// The blocks of a cluster, which make one workgroup and lie along the grid's second axis.
  int parts = 1;
};

/// Records commands as one CUDA graph. With `overlap`, each kernel may start before the previous
/// one has ended, and waits for it in its own code.
std::unique_ptr<Recording> record_graph(CUcontext context, std::vector<Command> commands,
                                        bool overlap);

}  // namespace treadle::cuda
