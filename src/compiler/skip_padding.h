#pragma once

#include "compiler/passes.h"

namespace treadle {

/// Drops the taps of a convolution that meet only padding. Where a dilated window still meets much
/// of that, a CPU convolves by each tap just the part of the image that it reaches.
Graph skip_padding(const Graph& graph, const PassContext& context);

}  // namespace treadle
