#pragma once

#include <cstdint>
#include <memory>

#include "device/device.h"

namespace treadle::cpu {

/// Uninitialised memory. Large blocks lie on huge pages, and the last few that were freed are kept,
/// so that a run's outputs do not fault their pages in anew.
std::shared_ptr<void> allocate_memory(std::int64_t bytes, std::int64_t alignment);

/// Addresses on small pages, which the system fills as they are first written.
std::unique_ptr<Reservation> reserve_addresses(std::int64_t bytes);

}  // namespace treadle::cpu
