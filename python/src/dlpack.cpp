#include "treadle/dlpack.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/error.h"

namespace treadle::python {
namespace {

using namespace nb::literals;
using Pair = std::pair<int, int>;

/// DLPack's number for CUDA's legacy default stream, after whose work Treadle's runs.
constexpr int kDefaultStream = 1;

bool is_row_major(const DLTensor& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.ndim - 1; tensor.strides != nullptr && axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

/// Asks through the producer's table of C functions, if it has one, which takes a fraction of
/// `__dlpack__`'s time. That does not synchronise, so it serves only on the default stream.
const DLTensor* exchange_quickly(nb::handle value, Borrowed& borrowed) {
  const nb::object table = nb::getattr(value.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  if (api->header.version.major != DLPACK_MAJOR_VERSION) return nullptr;

  DLManagedTensorVersioned* managed = nullptr;
  if (api->managed_tensor_from_py_object_no_sync(value.ptr(), &managed) != 0) {
    throw nb::python_error();
  }
  borrowed.keep(nb::capsule(managed, [](void* pointer) noexcept {
    auto* tensor = static_cast<DLManagedTensorVersioned*>(pointer);
    if (tensor->deleter != nullptr) tensor->deleter(tensor);
  }));
  const DLDevice device = managed->dl_tensor.device;
  void* stream = nullptr;
  if (device.device_type == kDLCUDA &&
      api->current_work_stream(device.device_type, device.device_id, &stream) != 0) {
    throw nb::python_error();
  }
  return reinterpret_cast<std::uintptr_t>(stream) <= kDefaultStream ? &managed->dl_tensor : nullptr;
}

const DLTensor& exchange(nb::handle value, Borrowed& borrowed) {
  if (const DLTensor* tensor = exchange_quickly(value, borrowed)) return *tensor;
  const bool on_gpu = nb::int_(value.attr("__dlpack_device__")()[0]).equal(nb::int_(+kDLCUDA));
  const nb::object export_it = value.attr("__dlpack__");
  // The capsule stays unconsumed, so it releases the tensor when it goes.
  const nb::handle capsule =
      borrowed.keep(on_gpu ? export_it("stream"_a = kDefaultStream) : export_it());
  const auto* managed =
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  return managed->dl_tensor;
}

template <class Managed>
nb::object export_as(const Tensor& tensor, bool complex) {
  static constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  static constexpr const char* kName = kVersioned ? "dltensor_versioned" : "dltensor";
  std::vector<std::int64_t> shape = tensor.shape();
  if (complex) shape.pop_back();
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  const auto release = [](Managed* self) { self->deleter(self); };
  std::unique_ptr<Managed, decltype(release)> managed(
      dlpack::manage<Managed>(tensor.memory(), tensor.device(), tensor.dtype(), shape, strides));
  if (complex) {
    managed->dl_tensor.dtype.code = kDLComplex;
    managed->dl_tensor.dtype.bits *= 2;
  }
  nb::object capsule = checked(PyCapsule_New(managed.get(), kName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kName) == 0) return;  // A consumer has renamed it, and owns it.
    auto* unconsumed = static_cast<Managed*>(PyCapsule_GetPointer(self, kName));
    unconsumed->deleter(unconsumed);
  }));
  std::ignore = managed.release();
  return capsule;
}

/// A tensor's content is complete when a run returns, so no stream has to wait for it.
nb::object export_dlpack(nb::handle self, nb::handle /*stream*/, std::optional<Pair> max_version,
                         std::optional<Pair> device, std::optional<bool> copy) {
  const bool is_tensor = nb::isinstance<Tensor>(self);
  const bool complex = !is_tensor && to_array(self).dtype().complex;
  Tensor tensor = is_tensor ? nb::cast<Tensor>(self) : to_array(self).tensor();
  std::string target = tensor.device();
  if (device) target = device->first == kDLCPU ? "cpu" : cat(dlpack::kCuda, device->second);
  const bool moves = target != tensor.device();
  if ((moves && copy == false) ||
      (device && device->first != dlpack::device_of(target).device_type)) {
    throw nb::buffer_error("the tensor cannot be shared with that device");
  }
  if (moves || copy == true) tensor = Tensor::copy(tensor, target);
  const bool versioned = max_version && max_version->first >= DLPACK_MAJOR_VERSION;
  return versioned ? export_as<DLManagedTensorVersioned>(tensor, complex)
                   : export_as<DLManagedTensor>(tensor, complex);
}

nb::object host_array(const Tensor& tensor) {
  return to_numpy(without_gil([&] { return tensor.to("cpu"); }));
}

TensorView view_of(std::string_view name, const DLTensor& tensor, Borrowed& borrowed) {
  TensorView view{dlpack::dtype_of(tensor.dtype, name),
                  borrowed.keep(std::span<const std::int64_t>(tensor.shape, tensor.ndim)),
                  static_cast<const std::byte*>(tensor.data) + tensor.byte_offset};
  const bool dense = view.bytes() == 0 || is_row_major(tensor);
  const std::string device = dlpack::name_of(tensor.device, name);
  if (device == "cpu") {
    if (dense) return view;
    std::vector<std::int64_t> strides(tensor.strides, tensor.strides + tensor.ndim);
    for (std::int64_t& stride : strides) stride *= byte_width(view.dtype);
    return view_numpy(name, wrap_numpy(view, strides), borrowed);
  }
  if (!dense) {
    fail(ErrorKind::argument, '"', name, "\" has shape ", view.shape, " and strides ",
         std::span(tensor.strides, tensor.ndim),
         ", but a tensor on a GPU must be contiguous. Call contiguous() on it first");
  }
  view.device = {borrowed.keep(std::span(device)).data(), device.size()};
  return view;
}

Array import_dlpack(nb::handle value, std::optional<bool> copy) {
  auto* borrowed = new Borrowed;
  const std::shared_ptr<void> owner = share(
      nb::capsule(borrowed, [](void* held) noexcept { delete static_cast<Borrowed*>(held); }));
  DLTensor tensor = exchange(value, *borrowed);
  const bool complex = tensor.dtype.code == kDLComplex;
  std::vector<std::int64_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  std::vector<std::int64_t> strides;
  if (complex) {
    shape.push_back(2);
    for (int axis = 0; tensor.strides != nullptr && axis <= tensor.ndim; ++axis) {
      strides.push_back(axis < tensor.ndim ? 2 * tensor.strides[axis] : 1);
    }
    tensor.dtype = {kDLFloat, static_cast<std::uint8_t>(tensor.dtype.bits / 2), 1};
    tensor.shape = shape.data();
    tensor.strides = strides.empty() ? nullptr : strides.data();
    ++tensor.ndim;
  }
  const TensorView view = view_of("the array", tensor, *borrowed);
  if (copy == false && view.bytes() > 0 && !is_row_major(tensor)) {
    throw nb::value_error("an array that is not contiguous is taken only by a copy");
  }
  if (copy == true) return Array::borrow(view, owner, complex).owned();
  const Tensor shared(view.dtype, shape, {owner, const_cast<void*>(view.data)},
                      std::string(view.device));
  return Array(shared, complex);
}

}  // namespace

TensorView view_dlpack(std::string_view name, nb::handle value, Borrowed& borrowed) {
  return view_of(name, exchange(value, borrowed), borrowed);
}

void bind_tensor(nb::module_& module) {
  module.def("import_dlpack", import_dlpack, "array"_a, "copy"_a.none());
  nb::class_<Tensor>(module, "Tensor", "A tensor on a device, which others take through DLPack.")
      .def(
          "__init__",
          [](Tensor* self, nb::handle array, std::optional<std::string> device) {
            Borrowed borrowed;
            const TensorView view = borrowed.view("array", array);
            new (self) Tensor(without_gil([&] { return Tensor::copy(view, device.value_or("")); }));
          },
          "array"_a, "device"_a = nb::none(), "Copies an array to a device.")
      .def_prop_ro("shape", [](const Tensor& self) { return nb::tuple(nb::cast(self.shape())); })
      .def_prop_ro("dtype", [](const Tensor& self) { return numpy_dtype(self.dtype()); })
      .def_prop_ro("device", &Tensor::device)
      .def("numpy", host_array, "The elements in host memory: a copy, unless they are there.")
      .def(
          "__array__",
          [](const Tensor& self, nb::handle dtype, std::optional<bool> copy) {
            if (copy == false && self.device() != "cpu") {
              throw nb::value_error("a tensor on a GPU becomes an array only by a copy");
            }
            const nb::object array = host_array(self);
            return array.attr("astype")(dtype.is_none() ? array.attr("dtype") : dtype,
                                        "copy"_a = copy.value_or(false));
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const Tensor& self) {
             const DLDevice device = dlpack::device_of(self.device());
             return Pair(device.device_type, device.device_id);
           })
      .def("__repr__", [](const Tensor& self) {
        return cat("Tensor(", self.dtype(), ' ', self.shape(), " on ", self.device(), ')');
      });
}

}  // namespace treadle::python
