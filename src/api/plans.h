#pragma once

#include <functional>
#include <vector>

#include "runtime/script.h"
#include "treadle/plan.h"

namespace treadle {

/// The plan of an executable for these sizes. Its inputs and its outputs are each in their order.
Plan describe(const Executable& executable, const Bindings& sizes);

/// Gives each step the median of the times that `measure` finds for it.
void set_medians(Plan& plan, int repeats, const std::function<StepTimes()>& measure);

}  // namespace treadle
