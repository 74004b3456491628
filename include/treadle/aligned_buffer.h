#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "treadle/export.h"

namespace treadle {

/// `count` items of `size` bytes in host memory, zeroed and aligned to 64 bytes.
TREADLE_API std::shared_ptr<void> allocate_zeroed(std::size_t count, std::size_t size);

/// An array in host memory that starts as zeros and is aligned to a cache line.
template <class T>
  requires std::is_trivially_copyable_v<T>
class AlignedBuffer {
 public:
  static constexpr std::size_t kAlignment = 64;
  static_assert(alignof(T) <= kAlignment);

  explicit AlignedBuffer(std::size_t size) : data_(allocate_zeroed(size, sizeof(T))), size_(size) {}
  AlignedBuffer(AlignedBuffer&& other) noexcept
      : data_(std::move(other.data_)), size_(std::exchange(other.size_, 0)) {}
  AlignedBuffer& operator=(AlignedBuffer&& other) noexcept {
    data_ = std::move(other.data_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  std::size_t size() const { return size_; }
  T* data() { return static_cast<T*>(data_.get()); }
  const T* data() const { return static_cast<const T*>(data_.get()); }
  T* begin() { return data(); }
  const T* begin() const { return data(); }
  T* end() { return data() + size_; }
  const T* end() const { return data() + size_; }
  T& operator[](std::size_t i) { return data()[i]; }
  const T& operator[](std::size_t i) const { return data()[i]; }

  /// Hands the array over, and leaves this buffer empty.
  std::shared_ptr<void> release() {
    size_ = 0;
    return std::move(data_);
  }

 private:
  std::shared_ptr<void> data_;
  std::size_t size_;
};

}  // namespace treadle
