#pragma once

#include "schedules/context.h"
#include "tiles/tiler.h"

namespace treadle::kernel {

/// An element, or with a lane in `column` several, of one matrix in a batch.
struct Cell {
  Dim batch;
  Dim row;
  Dim column;
  Value mask;
};

/// Reads a factor in `batch`, at a row (left) or column (right) and a depth.
using ReadFactor =
    std::function<Value(const Dim& batch, const Dim& outer, const Index& depth, Value mask)>;
using WriteResult = std::function<void(const Cell&, Value)>;

/// Matrix products, and so convolutions: they differ only in how the left factor is read.
struct Product {
  ProductShape shape;
  ReadFactor left;
  ReadFactor right;
  bool packed = false;
  WriteResult write;
  /// `Factor::notes` in a batch, if `shape.paired`.
  std::function<Value(const Dim& batch, const Dim& column, const Dim& number)> notes = {};
};

void schedule(const Context& context, const Product& product);

/// A factor as one block sees it, whose first row or column is `first`.
Factor factor_from(const ReadFactor& read, const Dim& batch, const Dim& first, bool packed = false);
/// How much of the block that starts at `first` lies inside `size`.
Dim block_extent(Builder& builder, const Dim& size, const Dim& first, int block);

}  // namespace treadle::kernel
