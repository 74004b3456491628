#pragma once

#include <optional>

#include "compiler/emit.h"
#include "ops/array.h"

/// Weights that are packed for products that pair their terms, as tiles/pairing.h describes.
namespace treadle {

/// With fewer terms or columns, copying a row would be much beside multiplying it.
inline constexpr std::int64_t kLeastPairedSide = 96;

/// Whether that pays for constant f32 weights. `rows` counts all that pass through one kernel.
bool is_worth_pairing(const Target& target, std::int64_t rows, const Shape& depth,
                      const Dim& columns);

/// The same bits as `panels`, which are [batch, panel, depth, column], but read from a packed copy
/// with room for notes. Those are zero, which says that no column is scaled or may be paired.
ops::Array packed_for_pairing(const ops::Array& panels);

/// That copy, if `factor` is a view of such a result.
std::optional<ValueId> paired_copy(const Emission& emission, ValueId factor);

/// If `copy` is such a copy: a kernel to follow the one that stores it. It scales the columns that
/// may be paired, in place, which changes nothing in what is read from them.
std::optional<EmittedKernel> emit_preparation(const Emission& emission, ValueId copy);

}  // namespace treadle
