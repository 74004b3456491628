#include "api/held.h"

#include <cstring>
#include <functional>
#include <numeric>

#include "api/place.h"
#include "base/error.h"
#include "ops/array.h"
#include "runtime/context.h"

namespace treadle {
namespace {

/// The host is likely to read or write a tensor of no more bytes.
constexpr std::int64_t kFewBytes = 512;

/// The number of blocks that the axes before `axis` make.
std::int64_t blocks_before(const Held& tensor, int axis) {
  return std::reduce(tensor.sizes.begin(), tensor.sizes.begin() + axis, std::int64_t{1},
                     std::multiplies());
}

}  // namespace

Held Held::of(DType dtype, std::vector<std::int64_t> sizes, std::span<const Scalar> elements) {
  Held tensor{.dtype = dtype, .sizes = std::move(sizes), .folded = true};
  tensor.on_host = allocate_at(host_place(), tensor.bytes());
  auto* next = static_cast<std::byte*>(tensor.on_host.get());
  for (const Scalar& element : elements) {
    std::memcpy(next, &element.bits, byte_width(dtype));
    next += byte_width(dtype);
  }
  return tensor;
}

Held Held::allocate(Device& device, DType dtype, std::vector<std::int64_t> sizes) {
  Held tensor{dtype, std::move(sizes)};
  const std::int64_t bytes = tensor.bytes();
  tensor.on_device =
      treadle::allocate(device, bytes, "a value between stages",
                        bytes <= kFewBytes ? Placement::boundary : Placement::device);
  return tensor;
}

std::byte* Held::data(Device& device) {
  if (!on_device && folded && device.uses_host_memory()) on_device = on_host;
  if (!on_device) {
    on_device = allocate(device, dtype, sizes).on_device;
    const std::span from(static_cast<const std::byte*>(on_host.get()), bytes());
    if (!from.empty()) device.upload(on_device.get(), 0, from);
  }
  return static_cast<std::byte*>(on_device.get());
}

const std::byte* Held::host_data(Device& device) {
  if (!on_host && !on_device) fail(ErrorKind::argument, "the value of an input is needed");
  if (!on_host && device.uses_host_memory()) return static_cast<std::byte*>(on_device.get());
  if (!on_host) {
    on_host = allocate_at(host_place(), bytes());
    const std::span to(static_cast<std::byte*>(on_host.get()), bytes());
    if (!to.empty()) device.download(to, on_device.get(), 0);
  }
  return static_cast<std::byte*>(on_host.get());
}

Scalar Held::read(Device& device, std::int64_t position) {
  Scalar element{dtype};
  std::memcpy(&element.bits, host_data(device) + position * byte_width(dtype), byte_width(dtype));
  return element;
}

DatumPtr datum_of(Held tensor) {
  DatumPtr datum = std::make_shared<Datum>();
  datum->items.push_back(std::move(tensor));
  return datum;
}

Held join(Device& device, std::span<Held> parts, std::int64_t axis, bool new_axis) {
  if (parts.empty()) fail(ErrorKind::argument, "there is nothing to join");
  const Held& first = parts.front();
  const int along = ops::normalize_axis(axis, static_cast<int>(first.sizes.size()) + new_axis);
  std::vector<std::int64_t> sizes = first.sizes;
  std::int64_t length = 0;
  for (const Held& part : parts) {
    const bool has_axis = !new_axis && part.sizes.size() == sizes.size();
    if (has_axis) sizes[along] = part.sizes[along];
    if (part.dtype != first.dtype || part.sizes != sizes) {
      fail(ErrorKind::argument, first.dtype, first.sizes, " and ", part.dtype, part.sizes,
           " cannot be joined along axis ", along);
    }
    length += new_axis ? 1 : part.sizes[along];
  }
  if (new_axis) sizes.emplace(sizes.begin() + along);
  sizes[along] = length;

  Held whole = Held::allocate(device, first.dtype, std::move(sizes));
  whole.varying_axes = std::uint64_t{1} << (along % 64);
  const std::int64_t blocks = whole.bytes() > 0 ? blocks_before(whole, along) : 0;
  std::byte* next = whole.data(device);
  for (std::int64_t block = 0; block < blocks; ++block) {
    for (Held& part : parts) {
      const std::int64_t bytes = part.bytes() / blocks;
      device.copy(next, part.data(device) + block * bytes, bytes);
      next += bytes;
    }
  }
  return whole;
}

Held pick(Device& device, Held& whole, int axis, std::int64_t position) {
  std::vector<std::int64_t> sizes = whole.sizes;
  sizes.erase(sizes.begin() + axis);
  Held part = Held::allocate(device, whole.dtype, std::move(sizes));
  const std::int64_t blocks = part.bytes() > 0 ? blocks_before(whole, axis) : 0;
  for (std::int64_t block = 0; block < blocks; ++block) {
    const std::int64_t bytes = part.bytes() / blocks;
    device.copy(part.data(device) + block * bytes,
                whole.data(device) + (block * whole.sizes[axis] + position) * bytes, bytes);
  }
  return part;
}

}  // namespace treadle
