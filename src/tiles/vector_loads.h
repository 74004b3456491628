#pragma once

#include "kernel/builder.h"

namespace treadle::kernel {

/// As `Builder::load`, for a CPU, whose gathers are slow. Lanes that lie close together in a fixed
/// pattern, as in a strided, reversed or repeated row, are loaded as whole vectors and permuted.
Value load_nearby(Builder& builder, MemoryRef memory, const Dim& offset, Value mask);

/// As `Builder::load`, where `offset` is that of number `neighbour` among as many consecutive
/// offsets as there are lanes. The square is loaded along its rows, once, and transposed.
Value load_across(Builder& builder, MemoryRef memory, const Dim& offset, int neighbour);

/// The columns of a block of vectors, whose height and width are powers of two.
std::vector<Value> transposed(std::vector<Value> rows);

}  // namespace treadle::kernel
