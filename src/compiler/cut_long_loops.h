#pragma once

#include "compiler/passes.h"

namespace treadle {

/// Cuts a scan whose length no array bounds into pieces of some tens of milliseconds, so that no
/// kernel runs for hours, out of reach of an `Interruption`.
Graph cut_long_loops(const Graph& graph, const PassContext& context);

}  // namespace treadle
