#pragma once

#include "cuda/boxes.h"
#include "cuda/driver.h"
#include "cuda/queue.h"
#include "device/device.h"

namespace treadle::cuda {

struct Function : LoadedKernel {
  explicit Function(std::shared_ptr<Queue> home) : queue(std::move(home)) {}
  /// Its code must outlast its launches.
  ~Function() override { queue->drain(); }

  std::shared_ptr<Queue> queue;
  Owned<CUmodule> module;
  CUfunction handle = nullptr;
  /// The blocks of a cluster, which make one workgroup and lie along the grid's second axis.
  int parts = 1;
  std::vector<BoxMap> box_maps;
};

/// Records commands as one CUDA graph. With `overlap`, each kernel may start before the previous
/// one has ended, and waits for it in its own code.
std::unique_ptr<Recording> record_graph(CUcontext context, std::shared_ptr<Queue> queue,
                                        std::vector<Command> commands, bool overlap);

}  // namespace treadle::cuda
