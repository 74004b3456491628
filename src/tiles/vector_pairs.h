#pragma once

#include <span>

#include "tiles/tiler.h"
#include "tiles/vector_block.h"
#include "tiles/vector_rows.h"

namespace treadle::kernel {

/// The register block for a factor that is packed for pairing, whether or not it is then paired.
RegisterBlock choose_paired_block(const Target& target, const Dim& rows);

/// Whether copying the left rows of `product`, as pairing needs, takes whole vectors.
bool can_copy_rows(Builder& builder, const TileProduct& product, int lanes);

/// Multiplies register blocks of one panel as tiles/pairing.h describes. It reads a scaled copy of
/// the left rows, which stays in the core's memory for the next workgroups that have the same rows.
/// That must be the first of the kernel's workgroup memory.
class PairedTerms {
 public:
  /// Workgroups with the same `band`, a number from 0, have the same rows.
  PairedTerms(Builder& builder, const TileProduct& product, const RegisterBlock& block,
              std::int64_t most_rows, const Dim& band);

  /// Whether this workgroup has to `copy` each register block before it asks about it.
  Value must_copy() const { return must_copy_; }
  void copy(const Dim& row, const Dim& count);
  /// Whether the panel and the block from `row` on may be paired.
  Value suits(const Dim& row) const;

  /// Adds one of `slabs` parts of the depth to the block's `totals`, which lie row by row.
  /// A short block is done like a whole one, with leftovers of the memory as its further rows.
  void accumulate(const Dim& row, const Dim& slab, const Dim& slabs,
                  std::span<const Variable> totals, std::span<const Prefetch> ahead) const;
  /// Turns the totals of all slabs, from `first` on in `sums`, into the product.
  void correct(const Dim& row, const Dim& count, const CachedTile& sums, const Dim& first) const;

 private:
  struct Norms {
    Value magnitudes;
    Value squares;
  };

  Dim columns_of(int vector) const { return b_.lane(block_.lanes) + vector * block_.lanes; }
  Value note(int vector, const Dim& number) const;
  Value load(MemoryRef memory, const Dim& offset) const;
  Norms gather_row(const Dim& row);
  /// Gives the excess.
  Value scale_row(const Dim& row, Value scale);

  Builder& b_;
  const TileProduct& product_;
  RegisterBlock block_;
  std::int64_t depth_;
  std::int64_t stride_;
  MemoryRef held_;  ///< One more than the band whose rows are copied.
  MemoryRef rows_;
  MemoryRef excess_;
  MemoryRef inverse_;  ///< By row, that of its scale.
  MemoryRef suited_;   ///< By register block.
  Value panel_suits_;
  Value must_copy_;
};

}  // namespace treadle::kernel
