#pragma once

#include "tiles/tiler.h"

namespace treadle::kernel {

/// Up to this many rows, as when a decoder attends to its cache, copying a right factor into panels
/// costs a CPU more than the product does.
inline constexpr int kMostThinRows = 8;

/// The columns that a thin product takes at a time, at most.
inline constexpr int kThinWidth = 64;

/// Whether vectors can read the right factor where it lies.
bool can_multiply_thinly(Builder& builder, const TileProduct& product, int lanes);

/// Multiplies a few rows at a time, in one pass over the right factor. With each element of that,
/// it fetches the same of `ahead`, if there is one, so that memory stays busy.
void multiply_thinly(Builder& builder, const Target& target, const TileProduct& product,
                     const Factor& ahead, const Tiler::Sink& sink);

}  // namespace treadle::kernel
