#include "treadle/tensor.h"

#include <algorithm>

#include "api/place.h"
#include "base/error.h"

namespace treadle {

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
    : Tensor(dtype, std::move(shape), nullptr, "") {
  const Place& place = place_named(device);
  device_ = place.name;
  data_ = allocate_at(place, bytes_);
}

Tensor Tensor::copy(const TensorView& view, std::string_view device) {
  Tensor result(view.dtype, {view.shape.begin(), view.shape.end()}, device);
  if (result.bytes() == 0) return result;
  if (view.data == nullptr) fail(ErrorKind::argument, "a tensor to copy has no data");
  const Place& source = place_named(view.device);
  copy_bytes(place_named(device), result.data(), source, view.data, result.bytes());
  if (source.device) source.device->raise_faults();
  return result;
}

Tensor Tensor::to(std::string_view device) const {
  return place_named(device).name == device_ ? *this : copy(*this, device);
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
