#pragma once

#include "webgpu/queue.h"

namespace treadle::webgpu {

std::unique_ptr<Recording> record(std::shared_ptr<Queue> queue, std::vector<Command> commands);

}  // namespace treadle::webgpu
