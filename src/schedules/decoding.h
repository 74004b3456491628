#pragma once

#include "schedules/product.h"

/// A CPU's products whose right factor is decoded in registers, so that with few rows the time goes
/// into reading its bits. They have one axis of depth.
namespace treadle::kernel {

/// With more rows, a product of floats is left to tiles, which decode a slab once for all of them.
inline constexpr int kMostDecodingRows = 4;

/// The columns in a panel of such a factor.
inline int coded_panel_width(const Target& target) {
  return target.is_gpu() ? 1 : target.vector_bytes / 2;
}

/// Does a product of floats if it has few rows, and tells whether it has. The right factor must be
/// padded to whole panels.
bool schedule_if_thin(const Context& context, const Product& product);

/// The sum, in f32, of a function of each product in a batch. So are factors multiplied whose
/// blocks along the depth have scales of their own.
struct BlockSum {
  /// Its factors are words, of i8 on the left and of u8 on the right. `write` gets the whole sum.
  Product blocks;
  int greatest;  ///< No byte on the right is more.
  std::function<Value(const Cell&, Value product)> term;
};

void schedule(const Context& context, const BlockSum& sum);

}  // namespace treadle::kernel
