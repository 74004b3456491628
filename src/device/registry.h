#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"
#include "treadle/devices.h"

namespace treadle {

/// The name of the device whose memory is the host's.
inline constexpr std::string_view kHost = "cpu";

/// The kinds of device, each a back end's name.
inline constexpr std::array<std::string_view, 4> kBackends{kHost, "cuda", "webgpu", "oneapi"};

struct NamedDevice {
  std::string name;  ///< In full: "cpu", "cuda:0".
  std::shared_ptr<Device> device;
};

/// Opens "cpu", "cuda", "cuda:1" or "auto", the best hardware that works. An empty name stands for
/// TREADLE_DEVICE, else "cpu". A device is opened once, and stays open until the process ends.
NamedDevice open_device(std::string_view name);

/// Whether the device's driver was started before a fork, and this is the child. It must then be
/// left alone, even by destructors.
bool is_inherited(const Device& device);
/// Throws if it is.
void require_usable(const Device& device);

/// Every device, and every back end that has none with the reason why.
std::vector<DeviceInfo> probe_devices();

}  // namespace treadle
