#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/scalar.h"
#include "device/device.h"
#include "treadle/tensor.h"

/// The values that the stages of a run hand on to each other.
namespace treadle {

/// A tensor on the device, on the host or on both. It is copied across when first needed there.
struct Held {
  DType dtype = DType::f32;
  std::vector<std::int64_t> sizes;
  std::shared_ptr<void> on_device = {};
  std::shared_ptr<void> on_host = {};
  /// Whether the host worked it out, from sizes and constants.
  bool folded = false;
  /// A bit for each axis, and for each folded element, that is expected to differ between runs.
  std::uint64_t varying_axes = 0;
  std::uint64_t varying_elements = 0;

  /// A folded tensor.
  static Held of(DType dtype, std::vector<std::int64_t> sizes, std::span<const Scalar> elements);
  /// One that holds anything.
  static Held allocate(Device& device, DType dtype, std::vector<std::int64_t> sizes);

  std::int64_t bytes() const { return TensorView{dtype, sizes}.bytes(); }
  std::int64_t count() const { return bytes() / byte_width(dtype); }
  std::byte* data(Device& device);
  const std::byte* host_data(Device& device);
  Scalar read(Device& device, std::int64_t position);
};

/// A tensor, as its only item, or a sequence. A null `DatumPtr` is an absent value.
struct Datum {
  std::vector<Held> items;
  bool is_sequence = false;
};
using DatumPtr = std::shared_ptr<Datum>;

DatumPtr datum_of(Held tensor);

/// Concatenates or, with `new_axis`, stacks. There must be a part.
Held join(Device& device, std::span<Held> parts, std::int64_t axis, bool new_axis);
/// The elements at one `position` of `axis`, which is dropped.
Held pick(Device& device, Held& whole, int axis, std::int64_t position);

}  // namespace treadle
