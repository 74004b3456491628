#pragma once

#include "compiler/loops/affine.h"

/// Rough times of loops, in cycles. They only have to tell a clear gain from a loss.
namespace treadle::loops {

/// Whether the lanes alone are too few to fill a vector, or a GPU's cores.
bool has_few_lanes(const LaneLoop& loop, const Target& target);

/// The steps in a chunk, if the loop is faster in chunks, and otherwise 0.
std::int64_t choose_chunk(const LaneLoop& loop, const Affine& affine, const Target& target);

/// The type in which a stage of `dtype` is carried from chunk to chunk: the widest there is.
DType wide_type(DType dtype, const Target& target);

}  // namespace treadle::loops
