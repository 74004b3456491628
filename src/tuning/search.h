#pragma once

#include "device/choices.h"
#include "tuning/tuning.h"

namespace treadle {

inline Choices::Answers answers_of(const Tuning& tuning) {
  Choices::Answers answers;
  for (const Plan::Choice& choice : tuning) answers[choice.work] = choice.chosen;
  return answers;
}

/// Measures for about so many seconds at most. The choices that it gives have made the whole
/// program faster.
Tuning search_candidates(const TuningJob& job, double seconds);

}  // namespace treadle
