#pragma once

#include <span>
#include <vector>

#include "cuda/driver.h"
#include "device/box_map.h"

namespace treadle::cuda {

/// Those that the kernel in `module` takes. The context must be current.
std::vector<BoxMap> box_maps_of(CUmodule module);

/// The driver's form of `map`, for a launch with these arguments.
CUtensorMap encode(const BoxMap& map, std::span<const std::int64_t> arguments);

}  // namespace treadle::cuda
