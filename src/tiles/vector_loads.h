#pragma once

#include "kernel/builder.h"

namespace treadle::kernel {

/// As `Builder::load`, for a CPU, whose gathers are slow. Lanes that lie close together in a fixed
/// pattern, as in a strided, reversed or repeated row, are loaded as whole vectors and permuted.
Value load_nearby(Builder& builder, MemoryRef memory, const Dim& offset, Value mask);

/// As `Builder::load`, where `offset` is that of number `neighbour` among as many consecutive
/// offsets as there are lanes. The square is loaded along its rows, once, and transposed.
/// If the square may overhang the array, `bounds` gives its first and last offsets.
Value load_across(Builder& builder, MemoryRef memory, const Dim& offset, int neighbour,
                  const std::optional<std::pair<Dim, Dim>>& bounds = {});

/// The `size` elements of a record at `offset`, which is `size` further on in each lane. Gives
/// nothing if that is not so, or whole vectors cannot move them.
std::vector<Value> load_record(Builder& builder, MemoryRef memory, const Dim& offset, Value mask,
                               int size);
/// The same for a store. Tells whether it was done.
bool store_record(Builder& builder, MemoryRef memory, const Dim& offset, Value mask,
                  std::span<const Value> fields);
/// The most elements in such a record.
inline constexpr int kLongestRecord = 9;

/// The first lanes of all `vectors`, then the second ones and so on, in as many vectors.
std::vector<Value> interleave(std::span<const Value> vectors);
/// The inverse.
std::vector<Value> deinterleave(std::span<const Value> vectors);

/// The columns of a block of vectors, whose height and width are powers of two.
std::vector<Value> transposed(std::vector<Value> rows);

}  // namespace treadle::kernel
