#pragma once

#include <string>
#include <vector>

#include "device/target.h"
#include "oneapi/loader.h"

namespace treadle::oneapi {

/// A device, and what its driver says about it.
struct Gpu {
  ze::Driver* driver;
  ze::Device* device;
  ze::DeviceProperties properties;
  ze::ModuleProperties modules;

  std::string name() const { return properties.name; }
  /// Whether its memory is the host's.
  bool is_integrated() const { return (properties.flags & ze::kIntegrated) != 0; }
  /// Throws if it lacks something that kernels rely on.
  Target target() const;
  /// The number of a group of queues that can run kernels.
  std::uint32_t compute_group() const;
  bool has_extension(std::string_view name) const;
  /// All that a native binary depends on, besides the kind of device.
  std::string driver_identity() const;
  std::string build_flags() const;
};

/// The GPUs of every driver, with the discrete ones first and those that are imitated last.
std::vector<Gpu> find_gpus();

}  // namespace treadle::oneapi
