#pragma once

#include <memory>
#include <span>

#include "cuda/driver.h"
#include "device/library_call.h"

/// Products by cuBLASLt, which is opened when one is first asked for.
namespace treadle::cuda {

/// See `Target::has_library`. It is false if cuBLASLt is missing, or TREADLE_LIBRARIES is 0.
bool has_library(const LibraryCall& call);

/// A call with its sizes. Its algorithm is chosen once, so equal inputs give equal bits.
class LibraryProduct {
 public:
  virtual ~LibraryProduct() = default;
  /// Queues the product of the buffers at `addresses`, in the current context.
  virtual void launch(std::span<const std::int64_t> addresses, CUstream stream) = 0;
};

/// Prepares `call` for the current context.
std::unique_ptr<LibraryProduct> prepare(const LibraryCall& call,
                                        std::span<const std::int64_t> sizes);

}  // namespace treadle::cuda
