#pragma once

#include "checker/checker.h"
#include "checker/shadow.h"

namespace treadle::checker {

/// What a run leaves behind, besides the buffers' new contents.
struct Outcome {
  std::optional<Fault> fault;
  std::vector<Shadow> shadows;  ///< One for each buffer, with a cell for each element.
};

Outcome run(const kernel::Kernel& kernel, const Arguments& arguments, int width);

/// "file:line".
std::string describe(kernel::Site site);

/// The element at `index` of an array in host memory.
Scalar element(std::span<const std::byte> bytes, DType dtype, std::int64_t index);

}  // namespace treadle::checker
