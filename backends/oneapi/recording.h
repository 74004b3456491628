#pragma once

#include "oneapi/queue.h"

namespace treadle::oneapi {

/// Records the commands in one list, which every run replays. `device` supplies its memory.
std::unique_ptr<Recording> record_list(Device& device, std::shared_ptr<Queue> queue,
                                       std::vector<Command> commands);

}  // namespace treadle::oneapi
