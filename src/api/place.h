#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "device/registry.h"

namespace treadle {

/// Where memory lies. Each place is one object, which is never destroyed. The host's has no device:
/// its memory needs no back end, so a GPU's user never loads the CPU's compiler.
using Place = NamedDevice;

const Place& host_place();
/// Takes any name that `open_device` takes.
const Place& place_named(std::string_view device);

/// Memory that holds anything.
std::shared_ptr<void> allocate_at(const Place& place, std::int64_t bytes);
/// Copies between any two places, after their devices' earlier launches, and waits for the end.
void copy_bytes(const Place& to_place, void* to, const Place& from_place, const void* from,
                std::int64_t bytes);

}  // namespace treadle
