#pragma once

#include "api/worker.h"

namespace treadle {

/// `Session::run_into`, for a worker on `device`.
void run_bound(Worker& worker, const NamedDevice& device, std::span<const Binding> inputs,
               std::span<const Binding> outputs);

}  // namespace treadle
