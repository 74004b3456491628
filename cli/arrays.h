#pragma once

#include <string>
#include <vector>

#include "treadle/tensor.h"

/// Files of tensors. In NumPy's, bfloat16 and the narrow types travel as voids, as ml_dtypes' do.
namespace treadle::cli {

struct NamedTensor {
  std::string name;
  Tensor tensor;
  bool untyped = false;  ///< Whether its file says no more than that each element is a byte.
};

/// The arrays of an .npz or .safetensors file, or the one of an .npy or .pb file, which may have no
/// name. The content decides which it is.
std::vector<NamedTensor> read_arrays(const std::string& path);

/// Writes an .npz file, with each array under its `archive_name`.
void write_arrays(const std::string& path, const std::vector<NamedTensor>& arrays);

/// `name` without leading slashes, which no name in a zip file may have.
std::string archive_name(const std::string& name);

}  // namespace treadle::cli
