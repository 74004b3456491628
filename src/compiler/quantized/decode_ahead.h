#pragma once

#include "compiler/passes.h"

namespace treadle {

/// Where many rows meet weights of few bits in a GPU's matrix units, decodes the weights into
/// scratch memory first. Each block of rows would otherwise decode them anew, and more slowly than
/// it multiplies. It comes after the last `simplify`, where the decoding is in plain sight.
Graph decode_ahead(const Graph& graph, const PassContext& context);

}  // namespace treadle
