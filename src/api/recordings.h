#pragma once

#include <cstddef>

#include "runtime/executable.h"

namespace treadle {

/// A worker keeps recordings, of whole models and of stages, until they cost this much.
inline constexpr std::size_t kRecordingBudget = 100'000;

/// What a recording costs, counted in steps. Without a program, only its entry counts.
inline std::size_t recording_cost(const std::shared_ptr<const Executable>& executable) {
  constexpr std::size_t kEntry = 64;
  return kEntry + (executable ? executable->program.steps.size() : 0);
}

}  // namespace treadle
