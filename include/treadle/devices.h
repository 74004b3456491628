#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "treadle/export.h"

namespace treadle {

struct DeviceInfo {
  std::string name;  ///< "cpu", "cuda:0"; only the back end's name if it found no device.
  bool available = false;
  /// The hardware's own name, or why the device is not available.
  std::string description;
  std::string architecture;
  int cores = 0;
};

/// Every device, and every back end that has none.
TREADLE_API std::vector<DeviceInfo> devices();

/// The full name of the device that `name` selects: "auto" may give "cuda:0". An empty name stands
/// for TREADLE_DEVICE, else "cpu". Throws if that device is not available.
TREADLE_API std::string resolve_device(std::string_view name = {});

/// What a device can do at best, measured on the spot with generated kernels.
struct DeviceRates {
  double flops = 0;         ///< f32 operations a second, counting a multiply-add as 2.
  double narrow_flops = 0;  ///< The same for f16 and bf16 factors, estimated from `flops`.
  double bytes = 0;         ///< Bytes read from main memory a second.
};
TREADLE_API DeviceRates measure_device(std::string_view name = {});

}  // namespace treadle
