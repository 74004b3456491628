#pragma once

#include <array>
#include <cstdint>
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
  /// Whether a driver imitates a GPU on the CPU. "auto" never selects such a device.
  bool software = false;
};

/// Every device, and every back end that has none.
TREADLE_API std::vector<DeviceInfo> devices();

/// The full name of the device that `name` selects: "auto" may give "cuda:0". An empty name stands
/// for TREADLE_DEVICE, else "cpu". Throws if that device is not available.
TREADLE_API std::string resolve_device(std::string_view name = {});

/// How many devices are available: all, or those of one `kind`, such as "cpu" or "cuda".
TREADLE_API int device_count(std::string_view kind = {});

/// What one launch may ask of a device.
struct DeviceLimits {
  int threads = 0;  ///< In a workgroup.
  std::array<int, 3> threads_by_axis{};
  std::array<std::int64_t, 3> workgroups{};
  std::int64_t shared_bytes = 0;  ///< For a workgroup, static and dynamic together.
};
TREADLE_API DeviceLimits device_limits(std::string_view name = {});

/// Waits for every launch and reorder on a device, and throws the first fault that they found.
TREADLE_API void synchronize(std::string_view name = {});

/// What a device can do at best, measured on the spot with generated kernels.
struct DeviceRates {
  double flops = 0;         ///< f32 operations a second, counting a multiply-add as 2.
  double narrow_flops = 0;  ///< The same for f16 factors.
  double bytes = 0;         ///< Bytes read from main memory a second.
  double bf16_flops = 0;    ///< As `narrow_flops`, for bf16 factors.
  double int8_flops = 0;    ///< As `narrow_flops`, for factors that are bytes.

  /// How fast a buffer is read again and again, if caches make that faster than `bytes`.
  struct Cached {
    std::int64_t size = 0;
    double bytes = 0;
  };
  std::vector<Cached> cached = {};  ///< By ascending size.
};
TREADLE_API DeviceRates measure_device(std::string_view name = {});

}  // namespace treadle
