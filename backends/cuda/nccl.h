#pragma once

#include <memory>

#include "cuda/queue.h"
#include "device/link.h"

/// Exchanges by NCCL, which is opened when the first is asked for. See `Linkable`.
namespace treadle::cuda {

std::string nccl_identity(CUdevice device);
std::string nccl_invitation();
std::unique_ptr<Link> nccl_connect(CUcontext context, std::shared_ptr<Queue> queue,
                                   const std::string& invitation, int rank, int size);

}  // namespace treadle::cuda
