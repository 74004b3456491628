#pragma once

#include "cuda/driver.h"
#include "device/device.h"

namespace treadle::cuda {

/// Addresses behind which the device's memory is mapped as it is committed, in pages of 2 MiB or
/// so.
std::unique_ptr<Reservation> reserve_addresses(CUcontext context, CUdevice device,
                                               std::int64_t bytes);

}  // namespace treadle::cuda
