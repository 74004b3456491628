#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/dim.h"
#include "base/scalar.h"

namespace treadle {

/// An immutable row-major tensor in host memory. Copies share the bytes, which may be a part of a
/// mapped file, and so need not be aligned.
class Literal {
 public:
  /// Refers to `data`, which must hold every element and must not change.
  Literal(DType dtype, std::vector<std::int64_t> sizes, std::shared_ptr<const std::byte> data);
  /// Takes the bytes, whose count must fit the sizes.
  Literal(DType dtype, std::vector<std::int64_t> sizes, std::vector<std::byte> bytes);
  /// Copies the elements, which must be of `dtype`.
  static Literal of(DType dtype, std::vector<std::int64_t> sizes, std::span<const Scalar> elements);
  static Literal of(Scalar element) { return of(element.dtype, {}, {&element, 1}); }

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& sizes() const { return sizes_; }
  Shape shape() const { return {sizes_.begin(), sizes_.end()}; }
  std::int64_t count() const { return count_; }
  std::span<const std::byte> bytes() const;
  Scalar operator[](std::int64_t position) const;

  /// Shared by copies, and never given to another Literal in this process.
  std::uint64_t id() const { return id_; }

  /// Small literals compare by content, large ones by `id`.
  bool operator==(const Literal& other) const;
  std::uint64_t hash() const;
  bool is_small() const { return count_ <= 64; }

 private:
  DType dtype_;
  std::vector<std::int64_t> sizes_;
  std::int64_t count_;
  std::shared_ptr<const std::byte> data_;
  std::uint64_t id_;
};

}  // namespace treadle
