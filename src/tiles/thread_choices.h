#pragma once

#include <string>
#include <vector>

#include "tiles/thread_plan.h"

/// What tuning knows of a GPU's plans.
namespace treadle::kernel {

/// Plans that differ have different names.
std::string to_string(const ThreadPlan& plan);
std::string to_string(const ProductSizes& sizes);

/// The plan with the least `microseconds`, unless tuning prefers another of the likeliest.
ThreadPlan choose_plan(std::vector<ThreadPlan> plans, const ProductSizes& sizes,
                       const Target& target);

}  // namespace treadle::kernel
