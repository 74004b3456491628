#pragma once

#include <cstdint>

namespace treadle {

/// The least room under any limit of base/host_memory.h. Throws `ErrorKind::memory` unless that is
/// enough for `bytes`.
std::int64_t require_room(std::int64_t bytes);

}  // namespace treadle
