#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/dtype.h"
#include "treadle/export.h"

namespace treadle {

/// The dimensions, element type and layout of a tensor in memory. It is an immutable value.
///
/// Layouts are those of oneDNN. Axes may be cut into blocks, which together form one dense tile,
/// and each axis has a stride from one tile to the next. An axis is padded to whole tiles.
class TREADLE_API Descriptor {
 public:
  using Dims = std::vector<std::int64_t>;
  static constexpr int kMaxRank = 12;

  struct Block {
    int axis = 0;
    std::int64_t size = 1;

    bool operator==(const Block&) const = default;
  };

  /// Row-major.
  Descriptor(Dims dims, DType dtype);
  /// `tag` is in oneDNN's notation, such as "acdb", "nhwc", "aBcd16b" or "OIhw8i16o2i", or "any".
  Descriptor(Dims dims, DType dtype, std::string_view tag);
  /// `strides` count elements and are not negative. `blocks` go from the outermost inwards.
  static Descriptor strided(Dims dims, DType dtype, Dims strides, std::vector<Block> blocks = {});

  int rank() const { return static_cast<int>(dims_.size()); }
  const Dims& dims() const { return dims_; }
  DType dtype() const { return dtype_; }
  /// The number of elements, padding aside.
  std::int64_t count() const { return count_; }
  int element_bytes() const { return byte_width(dtype_); }
  /// From the first element to the end of the last, padding included. It is 0 for `any`.
  std::int64_t bytes() const { return bytes_; }

  /// Whether the layout is left to the library. Such a descriptor has no strides yet.
  bool is_any() const { return any_; }
  /// This descriptor, or for `any` the layout in which compiled models and kernels work in place.
  Descriptor resolved() const { return any_ ? Descriptor(dims_, dtype_) : *this; }

  const Dims& strides() const { return strides_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  Dims padded_dims() const;
  /// Whether element number `i` in row-major order lies at offset `i`, and there is no padding.
  bool is_row_major() const { return row_major_; }
  /// Where the element at `position` lies, in elements from the start.
  std::int64_t offset(const Dims& position) const;

  /// Equal descriptors have the same dimensions, type and size, and put every element in the same
  /// place, however they were spelt.
  bool operator==(const Descriptor& other) const;

 private:
  void measure();

  Dims dims_;
  DType dtype_;
  Dims strides_;
  std::vector<Block> blocks_;
  std::int64_t count_ = 0;
  std::int64_t bytes_ = 0;
  bool any_ = false;
  bool row_major_ = false;
};

/// Such as "float32 [2, 3, 4, 5] acdb", or with the strides where no tag describes them.
TREADLE_API std::string to_string(const Descriptor& descriptor);

}  // namespace treadle
