#include "base/error.h"
#include "device/registry.h"
#include "runtime/rates.h"
#include "treadle/treadle.h"

namespace treadle {

std::string_view version() { return TREADLE_VERSION; }

std::vector<DeviceInfo> devices() { return probe_devices(); }

std::string resolve_device(std::string_view name) { return open_device(name).name; }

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
