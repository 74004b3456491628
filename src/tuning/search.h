#pragma once

#include "tuning/tuning.h"

namespace treadle {

/// Measures for about so many seconds at most. The choices that it gives have made the whole
/// program faster.
Tuning search_candidates(const TuningJob& job, double seconds);

}  // namespace treadle
