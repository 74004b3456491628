#include "treadle/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "device/registry.h"
#include "runtime/context.h"

namespace treadle {
namespace {

/// Host memory needs no back end, so a GPU's user never loads the CPU's compiler.
std::shared_ptr<void> allocate_on_host(std::int64_t bytes) {
  // Whole cache lines keep vector stores fast; for a few elements a quick call matters more.
  constexpr std::size_t kLine = 64;
  const std::size_t size = (static_cast<std::size_t>(bytes) / kLine + 1) * kLine;
  void* data = size <= 16 * kLine ? std::malloc(size) : std::aligned_alloc(kLine, size);
  if (data == nullptr) fail(ErrorKind::memory, "no memory for a tensor of ", bytes, " bytes");
  return {data, std::free};
}

std::string full_name(std::string_view device) {
  return device == kHost ? std::string(kHost) : open_device(device).name;
}

}  // namespace

std::int64_t TensorView::bytes() const {
  std::int64_t total = byte_width(dtype);
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorKind::argument, "the shape ", shape, " has a negative size");
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(total, size, &total)) {
      fail(ErrorKind::memory, "a tensor of shape ", shape, " is larger than any memory");
    }
  }
  return total;
}

Tensor::Tensor(DType dtype, std::vector<std::int64_t> shape, std::shared_ptr<void> data,
               std::string device)
    : dtype_(dtype),
      shape_(std::move(shape)),
      bytes_(TensorView{dtype, shape_}.bytes()),
      data_(std::move(data)),
      device_(std::move(device)) {}

Tensor::Tensor(DType dtype, std::vector<std::int64_t> shape, std::string_view device)
    : Tensor(dtype, std::move(shape), nullptr, full_name(device)) {
  data_ = device_ == kHost ? allocate_on_host(bytes_)
                           : allocate(*open_device(device_).device, bytes_, "a tensor");
}

Tensor Tensor::copy(const TensorView& view, std::string_view device) {
  Tensor result(view.dtype, {view.shape.begin(), view.shape.end()}, device);
  const auto bytes = static_cast<std::size_t>(result.bytes());
  if (bytes == 0) return result;
  if (view.data == nullptr) fail(ErrorKind::argument, "a tensor to copy has no data");

  if (view.device == kHost && result.device() == kHost) {
    std::memcpy(result.data(), view.data, bytes);
  } else if (view.device == result.device()) {
    open_device(view.device).device->copy(result.data(), view.data, bytes);
  } else if (view.device == kHost) {
    const auto* source = static_cast<const std::byte*>(view.data);
    open_device(result.device()).device->upload(result.data(), 0, {source, bytes});
  } else if (result.device() == kHost) {
    auto* destination = static_cast<std::byte*>(result.data());
    open_device(view.device).device->download({destination, bytes}, view.data, 0);
  } else {
    return copy(copy(view), device);
  }
  return result;
}

Tensor Tensor::to(std::string_view device) const {
  return full_name(device) == device_ ? *this : copy(*this, device);
}

void Tensor::require_count(std::size_t given) const {
  if (given != static_cast<std::size_t>(count())) {
    fail(ErrorKind::argument, "the shape ", shape_, " needs ", count(), " values, not ", given);
  }
}

void Tensor::require_host(DType wanted) const {
  if (wanted != dtype_) fail(ErrorKind::argument, "the tensor holds ", dtype_, ", not ", wanted);
  if (device_ != kHost) {
    fail(ErrorKind::argument, "the tensor lies on ", device_, ". Copy it with to(\"cpu\") first");
  }
}

}  // namespace treadle
