#pragma once

#include <cstdint>

#include "treadle/dtype.h"

namespace treadle {

/// What a vendor library is asked for: a batch of products of dense matrices, each stored row by
/// row, with sums in the factors' own precision.
///
/// The buffers of its command are the left factor, the right factor, the result and a workspace.
/// The scalars are the batch, the rows, the columns and the depth.
struct LibraryCall {
  /// The workspace is planned in the arena, and the library allocates nothing while it runs.
  static constexpr std::int64_t kWorkspaceBytes = 32 << 20;

  DType dtype = DType::f32;
  /// Whether memory holds the factor's transpose.
  bool left_transposed = false;
  bool right_transposed = false;
};

}  // namespace treadle
