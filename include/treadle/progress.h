#pragma once

#include <functional>
#include <string_view>

namespace treadle {

/// Told that `done` of the `total` parts of a stage of long work are finished. Calls may come from
/// any thread, but one at a time.
using Progress = std::function<void(std::string_view stage, int done, int total)>;

}  // namespace treadle
