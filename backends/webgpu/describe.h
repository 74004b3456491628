#pragma once

#include "webgpu/queue.h"

namespace treadle::webgpu {

/// The device's target. It runs a small kernel, to learn what WebGPU does not tell.
Target describe(const std::shared_ptr<Queue>& queue);
/// A device with no optional feature, and with the limits that all have.
Target describe_baseline();

}  // namespace treadle::webgpu
