#pragma once

#include "tiles/tiler.h"
#include "tiles/vector_block.h"

namespace treadle::kernel {

struct PanelPlan {
  RegisterBlock block;
  std::int64_t most_rows;
  /// The rows of a last, short register block, if that is known.
  std::optional<std::int64_t> leftover_rows;
  std::int64_t cache_bytes;
  Dim packed_count;  ///< The elements of the whole right factor, if it is packed.
  std::optional<DType> terms;
  bool walks_panels;  ///< Whether the next workgroup takes the next panel of a large factor.
  /// If terms are to be paired: a number that workgroups with the same rows have in common.
  std::optional<Dim> band;
  int epilogue;  ///< As in `ProductShape`.
};

/// Hands each element of `product` to `sink`, as a CPU computes it in register blocks.
void multiply_in_panels(Builder& builder, Guards& guards, const TileProduct& product,
                        const PanelPlan& plan, const Tiler::Sink& sink);

}  // namespace treadle::kernel
