#pragma once

#include "tiles/tiler.h"

namespace treadle::kernel {

/// Up to this many rows, as when a decoder attends to its cache, copying a right factor into panels
/// costs a CPU more than the product does.
inline constexpr int kMostThinRows = 4;

/// The columns that a thin product takes at a time, at most.
inline constexpr int kThinWidth = 64;

/// Whether vectors can read the right factor where it lies.
bool can_multiply_thinly(Builder& builder, const TileProduct& product, int lanes);

/// Multiplies row by row, in one pass over the right factor for each.
void multiply_thinly(Builder& builder, const TileProduct& product, int lanes,
                     const Tiler::Sink& sink);

}  // namespace treadle::kernel
