#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "treadle/dtype.h"

namespace treadle {

/// What a vendor library is asked for. The last two buffers of its command are the result and a
/// workspace.
///
/// Unless it is a convolution, it is a batch of products of dense matrices, each stored row by row,
/// with sums in the factors' own precision. The first buffers are the left and the right factor.
/// The scalars are the batch, the rows, the columns and the depth.
struct LibraryCall {
  /// The workspace is planned in the arena, and the library allocates nothing while it runs.
  static constexpr std::int64_t kWorkspaceBytes = 32 << 20;

  /// A convolution of images with sums in f32, then a bias and a ReLU, which turns NaN into 0. The
  /// first buffers are the images, the filters and the bias. The scalars are the shapes of the
  /// images, the filters and the result, which all have their channels last.
  struct Convolution {
    using Sides = std::array<std::int64_t, 2>;
    Sides strides;
    Sides padding;
  };

  DType dtype = DType::f32;
  /// Whether memory holds the factor's transpose.
  bool left_transposed = false;
  bool right_transposed = false;
  std::optional<Convolution> convolution = {};
};

}  // namespace treadle
