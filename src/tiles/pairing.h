#pragma once

#include "device/target.h"
#include "kernel/builder.h"

/// Winograd's inner product of 1968 does two terms with one multiplication:
///
///     a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
///
/// The last two products, the *excess*, depend on one factor each, and are summed once for a row or
/// a column. A step of such a pair and one plain term keeps two adders and two multipliers busy.
///
/// Its rounding errors go by the norms of the row and the column, and not by the terms. So both are
/// scaled to one norm, and are paired only if they are so dense that this comes to the same.
namespace treadle::kernel::pairing {

/// The terms of a step. The first two are the pair.
inline constexpr int kStep = 3;

/// The vectors across a panel. With more, the weights would not come from the second-level cache
/// fast enough.
inline constexpr int kVectors = 2;
inline int panel_width(const Target& target) { return kVectors * target.vector_bytes / 4; }

/// The rows of a packed panel, all as i32. The shift was added to the bits of a column's terms to
/// scale them, and can be taken off again whatever they were. It is 0 if the column must not be
/// paired. The terms end with zeros, up to a whole step at least.
inline constexpr int kShift = 0;
inline constexpr int kExcess = 1;
inline constexpr int kFirstTerm = 2;

/// Both factors are negated in half of the panel's rows. The excess then alternates in sign, and
/// does not pile up where a row is all positive.
inline constexpr int kSignPeriod = 4;
constexpr bool is_negated(int row) { return row % kSignPeriod >= kSignPeriod / 2; }

/// The shift that brings a norm near 2^20, given its square.
Value shift_for(Value squares);
/// The power of two by which a shift multiplies.
Value factor_of(Value shift);

/// Whether a left row may be paired, given the sums of its terms' magnitudes and squares, and its
/// excess, all before scaling.
Value row_suits(Value magnitudes, Value squares, Value excess, std::int64_t depth);

/// Scales those columns that may be paired, and writes their notes. The panel starts at `first`.
void prepare_panel(Builder& builder, MemoryRef memory, const Dim& first, const Dim& depth,
                   int width);

}  // namespace treadle::kernel::pairing
