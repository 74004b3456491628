#pragma once

#include <optional>

#include "schedules/attention.h"

/// What only a CPU does in attention on tiles.
namespace treadle::kernel {

/// The depth of the queries, if they are to be copied. A CPU reads them once for each panel of
/// keys, and rows that lie a power of two apart would collide in its cache.
std::optional<int> copied_depth(const Target& target, const Attention::Scores& scores);

/// The shape for the tiler. It has `terms` if there are enough rows to pay for words of bf16.
ProductShape tiled_shape(const Target& target, const Attention& attention);

/// The same product, whose left factor is a tile of bf16, on words. In that tile, a zero must
/// follow an odd depth.
TileProduct on_words(Builder& builder, TileProduct product);

/// A weight of a softmax in bf16, with ties away from 0. A NaN may get lost, but not from the sum.
Value rounded_weight(Value weight);

/// Rows of queries, keys or values. They lie too far apart for the hardware to foresee, and
/// often in the cache of the core that made them.
struct FactorRows {
  using Read = std::function<Value(const Dim& row, const Dim& position, Value mask)>;

  Read read;
  Dim count;
  Dim width;
};

/// Reads queries or keys, from the `first` on.
FactorRows::Read by_outer(const ReadFactor& read, const Dim& batch, const Dim& first);
/// The same for values, whose rows are their depth.
FactorRows::Read by_key(const ReadFactor& read, const Dim& batch, const Dim& first);

/// Fetches share `number` of so many `shares` of the rows.
void fetch_share(Builder& builder, const FactorRows& rows, const Dim& number, std::int64_t shares);

}  // namespace treadle::kernel
