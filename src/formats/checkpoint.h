#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensors.h"

/// Checkpoints of training: safetensors files whose metadata has a version and checksums.
/// docs/training.md has the format. Errors are as in tensors.h.
namespace treadle::formats {

using Texts = std::map<std::string, std::string>;

/// What a file says of an array besides its elements.
struct SavedArray {
  std::string name;
  Literal value;
  bool complex = false;  ///< The last axis holds the two parts.
  bool weak = false;
};

/// Atomically.
void write_checkpoint(const std::string& path, std::vector<SavedArray> arrays, Texts notes);
/// Checks every byte. A safetensors file of another origin has only plain arrays.
std::vector<SavedArray> read_checkpoint(const std::shared_ptr<const File>& file);
Texts read_checkpoint_notes(const File& file);

// These two are in safetensors.cpp.
Texts read_safetensors_metadata(const File& file);
/// What comes before the elements, which follow in this order.
std::string safetensors_header(std::span<const StoredTensor> tensors, const Texts& metadata);

}  // namespace treadle::formats
