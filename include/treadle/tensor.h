#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "treadle/dtype.h"
#include "treadle/error.h"
#include "treadle/export.h"

namespace treadle {

/// The bits of an element of a type that C++20 lacks.
template <DType Type>
struct Bits16 {
  std::uint16_t bits = 0;

  bool operator==(const Bits16&) const = default;
};
using Float16Bits = Bits16<DType::f16>;
using BFloat16Bits = Bits16<DType::bf16>;

/// A C++ type that stands for an element type.
template <class T>
concept Element = std::is_arithmetic_v<T> || std::is_same_v<const T, const Float16Bits> ||
                  std::is_same_v<const T, const BFloat16Bits>;

/// The element type that the C++ type `T` stands for.
template <Element T>
consteval DType dtype_of() {
  if (std::is_same_v<const T, const Float16Bits>) return DType::f16;
  if (std::is_same_v<const T, const BFloat16Bits>) return DType::bf16;
  const char integer = std::is_signed_v<T> ? 'i' : 'u';
  const char kind = std::is_floating_point_v<T> ? 'f' : integer;
  return std::is_same_v<std::remove_cv_t<T>, bool> ? DType::boolean
                                                   : find_dtype(kind, 8 * sizeof(T)).value();
}

/// A row-major tensor that someone else owns, in the memory of `device`.
struct TensorView {
  DType dtype = DType::f32;
  std::span<const std::int64_t> shape;
  const void* data = nullptr;
  std::string_view device = "cpu";  ///< A full name, such as "cuda:0".

  /// The size of the elements. Throws if a size is negative or their product overflows.
  TREADLE_API std::int64_t bytes() const;
};

/// A row-major tensor on a device. Copies share the elements, which live as long as any copy.
class TREADLE_API Tensor {
 public:
  /// Allocates elements that hold anything.
  Tensor(DType dtype, std::vector<std::int64_t> shape, std::string_view device = "cpu");
  /// Shares memory that lies on `device`, which is a full name.
  Tensor(DType dtype, std::vector<std::int64_t> shape, std::shared_ptr<void> data,
         std::string device);
  /// Copies `view` into new memory on `device`.
  static Tensor copy(const TensorView& view, std::string_view device = "cpu");
  /// Copies `values`, which must fill `shape`, into host memory.
  template <class T>
  static Tensor of(std::vector<std::int64_t> shape, const std::vector<T>& values) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    tensor.require_count(values.size());
    T* element = tensor.values<T>().data();
    for (const T value : values) *element++ = value;
    return tensor;
  }

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  const std::string& device() const { return device_; }
  std::int64_t bytes() const { return bytes_; }
  std::int64_t count() const { return bytes_ / byte_width(dtype_); }
  void* data() const { return data_.get(); }
  const std::shared_ptr<void>& memory() const { return data_; }

  /// The elements. Throws unless they are of type `T` and in host memory.
  template <class T>
  std::span<T> values() const {
    require_host(dtype_of<T>());
    return {static_cast<T*>(data()), static_cast<std::size_t>(count())};
  }

  /// This tensor if it lies on `device`, and otherwise a copy there.
  Tensor to(std::string_view device) const;

  // NOLINTNEXTLINE(*-explicit-*): as a string is a string_view.
  operator TensorView() const { return {dtype_, shape_, data(), device_}; }

 private:
  void require_count(std::size_t given) const;
  void require_host(DType wanted) const;

  DType dtype_;
  std::vector<std::int64_t> shape_;
  std::int64_t bytes_;
  std::shared_ptr<void> data_;
  std::string device_;
};

}  // namespace treadle
