#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/literal.h"
#include "formats/file.h"

/// Files of tensors. A reader throws `ErrorKind::argument`, with a message about "it" that its
/// caller puts the file's name before. Elements that need no reordering stay in their file.
namespace treadle::formats {

struct StoredTensor {
  std::string name;
  Literal value;
  /// Whether the file only says that each element is one byte, as NumPy's do of narrow types.
  bool untyped = false;
};

inline constexpr std::size_t kMostAxes = 64;

/// Throws unless a tensor of this type and shape is possible, and takes just `bytes`.
void check_size(DType dtype, std::span<const std::int64_t> shape, std::uint64_t bytes);

bool is_npy(std::string_view file);
/// Reads any version of the format, in either byte order and either order of axes. It has no name.
StoredTensor read_npy(const std::shared_ptr<const File>& file);
/// What comes before the elements.
std::string npy_header(DType dtype, std::span<const std::int64_t> shape);

bool is_safetensors(std::string_view file);
/// The tensors, in the order of their data.
std::vector<StoredTensor> read_safetensors(const std::shared_ptr<const File>& file);

}  // namespace treadle::formats
