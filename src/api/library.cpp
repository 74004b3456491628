#include <algorithm>

#include "base/error.h"
#include "device/registry.h"
#include "runtime/rates.h"
#include "treadle/treadle.h"

namespace treadle {

std::string_view version() { return TREADLE_VERSION; }

std::vector<DeviceInfo> devices() { return probe_devices(); }

std::string resolve_device(std::string_view name) { return open_device(name).name; }

int device_count(std::string_view kind) {
  if (!kind.empty() && std::ranges::find(kBackends, kind) == kBackends.end()) {
    fail(ErrorKind::argument, "unknown kind of device \"", kind, "\". Choose from ",
         join(kBackends, ", "));
  }
  int count = 0;
  for (const DeviceInfo& device : probe_devices()) {
    if (device.available && device.name.starts_with(kind)) ++count;
  }
  return count;
}

DeviceLimits device_limits(std::string_view name) {
  const Target target = open_device(name).device->target();
  return {target.max_threads, target.max_threads_by_axis, target.max_workgroups,
          target.workgroup_bytes};
}

void synchronize(std::string_view name) {
  const std::shared_ptr<Device> device = open_device(name).device;
  device->synchronize();
  device->raise_faults();
}

DeviceRates measure_device(std::string_view name) {
  return measure_rates(open_device(name).device);
}

DType parse_precision(std::string_view name) {
  for (const auto& [brief, type] : {std::pair{"f32", DType::f32}, std::pair{"f16", DType::f16},
                                    std::pair{"bf16", DType::bf16}}) {
    if (name == brief || name == to_string(type)) return type;
  }
  fail(ErrorKind::argument, "unknown precision \"", name, "\". Choose f32, f16 or bf16");
}

}  // namespace treadle
