#pragma once

// Exchange with DLPack 1.x, with no copy. Only programs that include this need DLPack's header.

#include <dlpack/dlpack.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "treadle/memory.h"

namespace treadle {
namespace dlpack {

inline constexpr std::string_view kCuda = "cuda:";

inline DLDataType type_of(DType dtype) {
  if (bit_width(dtype) < 8) {
    throw Error(ErrorKind::argument, "DLPack would take " + std::string(to_string(dtype)) +
                                         " for packed, but a tensor has one element to a byte");
  }
  DLDataTypeCode code = is_signed(dtype) ? kDLInt : kDLUInt;
  if (is_float(dtype)) code = dtype == DType::bf16 ? kDLBfloat : kDLFloat;
  if (dtype == DType::boolean) code = kDLBool;
  if (dtype == DType::f8e4m3fn) code = kDLFloat8_e4m3fn;
  if (dtype == DType::f8e4m3fnuz) code = kDLFloat8_e4m3fnuz;
  if (dtype == DType::f8e5m2) code = kDLFloat8_e5m2;
  if (dtype == DType::f8e5m2fnuz) code = kDLFloat8_e5m2fnuz;
  if (dtype == DType::f8e8m0) code = kDLFloat8_e8m0fnu;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(bit_width(dtype)), 1};
}

/// `name` is for the error, here and below.
inline DType dtype_of(DLDataType type, std::string_view name) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (bit_width(DType(i)) < 8) continue;
    const DLDataType known = type_of(DType(i));
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return DType(i);
  }
  throw Error(ErrorKind::argument,
              '"' + std::string(name) + "\" has elements of DLPack's type " +
                  std::to_string(type.code) + " with " + std::to_string(type.bits * type.lanes) +
                  " bits, but a tensor must hold booleans, integers or real floats");
}

/// Takes a full name, such as "cuda:0".
inline DLDevice device_of(std::string_view device) {
  if (device == "cpu") return {kDLCPU, 0};
  const int ordinal = std::stoi(std::string(device.substr(device.find(':') + 1)));
  if (device.starts_with(kCuda)) return {kDLCUDA, ordinal};
  return {device.starts_with("oneapi") ? kDLOneAPI : kDLWebGPU, ordinal};
}

inline std::string name_of(DLDevice device, std::string_view name) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return "cpu";
  if (device.device_type == kDLCUDA) return std::string(kCuda) + std::to_string(device.device_id);
  throw Error(ErrorKind::argument,
              '"' + std::string(name) + "\" lies on DLPack's device type " +
                  std::to_string(device.device_type) +
                  ", but Treadle reads only the memory of the host and of CUDA devices");
}

/// A `DLManagedTensor` or `DLManagedTensorVersioned` that keeps `data` alive.
template <class Managed>
Managed* manage(std::shared_ptr<void> data, std::string_view device, DType dtype,
                Descriptor::Dims shape, Descriptor::Dims strides) {
  struct Export {
    std::shared_ptr<void> data;
    Descriptor::Dims shape;
    Descriptor::Dims strides;
    Managed managed{};
  };
  const DLDevice place = device_of(device);
  if (place.device_type != kDLCPU && place.device_type != kDLCUDA) {
    throw Error(ErrorKind::unsupported,
                "no other library can use Treadle's memory on " + std::string(device) +
                    ", which belongs to a context of its own. Copy the tensor to cpu first");
  }
  auto* owner = new Export{std::move(data), std::move(shape), std::move(strides)};
  Managed& managed = owner->managed;
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    managed.version = {DLPACK_MAJOR_VERSION, 0};
  }
  managed.dl_tensor = {owner->data.get(),
                       place,
                       static_cast<int>(owner->shape.size()),
                       type_of(dtype),
                       owner->shape.data(),
                       owner->strides.data(),
                       0};
  managed.manager_ctx = owner;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &managed;
}

inline Descriptor descriptor_of(const DLTensor& tensor) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    throw Error(ErrorKind::argument, "the DLPack tensor has no shape");
  }
  const DType dtype = dtype_of(tensor.dtype, "DLTensor");
  Descriptor::Dims dims(tensor.shape, tensor.shape + tensor.ndim);
  if (tensor.strides == nullptr) return {std::move(dims), dtype};
  Descriptor::Dims strides(tensor.strides, tensor.strides + tensor.ndim);
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] <= 1 && strides[axis] < 0) strides[axis] = 0;  // It is never stepped over.
  }
  return Descriptor::strided(std::move(dims), dtype, std::move(strides));
}

/// `owner`, if there is one, lives as long as the buffer is in use.
inline Memory wrap(const DLTensor& tensor, void* stream, std::shared_ptr<void> owner) {
  const Descriptor descriptor = descriptor_of(tensor);
  UserBuffer buffer{tensor.data, descriptor.bytes(), stream, nullptr};
  if (buffer.data != nullptr) buffer.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (owner) buffer.deleter = [owner = std::move(owner)](void*) {};
  return {descriptor, name_of(tensor.device, "DLTensor"), std::move(buffer)};
}

template <class Managed>
concept ManagedTensor =
    std::is_same_v<Managed, DLManagedTensor> || std::is_same_v<Managed, DLManagedTensorVersioned>;

}  // namespace dlpack

/// Borrows a tensor's elements. On a GPU, `stream` is the one on which its producer works.
inline Memory from_dlpack(const DLTensor& tensor, void* stream = nullptr) {
  return dlpack::wrap(tensor, stream, nullptr);
}

/// Adopts a tensor: its deleter runs after the last use, or at once if it is refused.
template <dlpack::ManagedTensor Managed>
Memory from_dlpack(Managed* tensor, void* stream = nullptr) {
  if (tensor == nullptr) throw Error(ErrorKind::argument, "the DLPack tensor is null");
  const std::shared_ptr<Managed> owner(tensor, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    if (tensor->version.major != DLPACK_MAJOR_VERSION) {
      throw Error(ErrorKind::unsupported,
                  "the tensor is of DLPack " + std::to_string(tensor->version.major) + ", not 1");
    }
    if ((tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
      throw Error(ErrorKind::argument,
                  "the DLPack tensor is read-only, but a memory object can be written. If you "
                  "will only read it, borrow its dl_tensor");
    }
  }
  return dlpack::wrap(tensor->dl_tensor, stream, owner);
}

/// Shares the buffer once earlier launches have ended. The caller must call the result's deleter.
template <dlpack::ManagedTensor Managed = DLManagedTensorVersioned>
Managed* to_dlpack(const Memory& memory) {
  Descriptor layout = memory.descriptor();
  if (layout.is_row_major()) layout = {layout.dims(), layout.dtype()};
  if (!layout.blocks().empty()) {
    throw Error(ErrorKind::argument, "DLPack has no blocked layouts, but the memory object is " +
                                         to_string(layout) + ". Reorder it first");
  }
  return dlpack::manage<Managed>(memory.share(), memory.device(), layout.dtype(), layout.dims(),
                                 layout.strides());
}

}  // namespace treadle
