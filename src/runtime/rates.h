#pragma once

#include <memory>

#include "device/device.h"
#include "treadle/devices.h"

namespace treadle {

/// Times a kernel that only multiplies and adds, and one that only reads. It takes under a second.
DeviceRates measure_rates(const std::shared_ptr<Device>& device);

}  // namespace treadle
