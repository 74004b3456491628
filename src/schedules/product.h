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
};

void schedule(const Context& context, const Product& product);

/// softmax(logits(queries · keys)) · values, with no score ever in main memory.
struct Attention {
  ProductShape scores;
  int value_width;
  ReadFactor queries;
  ReadFactor keys;
  ReadFactor values;
  std::function<Value(const Cell&, Value score)> logits;
  /// Whether a row whose weights would be NaN gives zeros.
  bool nan_is_zero = false;
  WriteResult write;
};

void schedule(const Context& context, const Attention& attention);

}  // namespace treadle::kernel
