#pragma once

#include <string>
#include <vector>

#include "treadle/tensor.h"

/// NumPy's file formats. bfloat16 travels as two-byte voids, which is how NumPy saves ml_dtypes'.
namespace treadle::cli {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// The arrays of an .npz file, or the one array of an .npy file, which has no name. The content
/// decides which it is.
std::vector<NamedTensor> read_arrays(const std::string& path);

/// Writes an .npz file, with each array under its `archive_name`.
void write_arrays(const std::string& path, const std::vector<NamedTensor>& arrays);

/// `name` without leading slashes, which no name in a zip file may have.
std::string archive_name(const std::string& name);

}  // namespace treadle::cli
