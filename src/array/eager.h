#pragma once

#include "array/trace.h"

namespace treadle::array {

/// Runs a graph that takes only what it captured, none of which is traced. The code of recent
/// graphs is kept, and found by their structure, unless they have symbols, whose `sizes` are given.
Arrays run_at_once(const Traced& traced, const Bindings& sizes = {});

}  // namespace treadle::array
