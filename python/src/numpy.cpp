#include "bindings.h"

// NumPy's own API costs a tenth of the buffer protocol, and knows ml_dtypes' arrays too.
#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include "base/error.h"

namespace treadle::python {
namespace {

static_assert(std::is_same_v<npy_intp, std::int64_t>);

PyArray_Descr* as_descr(nb::object dtype) {
  return reinterpret_cast<PyArray_Descr*>(dtype.release().ptr());
}

DType dtype_of(std::string_view name, PyArrayObject* array) {
  const PyArray_Descr* descr = PyArray_DESCR(array);
  const nb::handle dtype(reinterpret_cast<const PyObject*>(descr));
  if (descr->type_num < NPY_USERDEF) {
    if (const auto found = find_dtype(descr->kind, 8 * PyArray_ITEMSIZE(array))) return *found;
  } else if (dtype.equal(numpy_dtype(DType::bf16))) {
    return DType::bf16;
  }
  fail(ErrorKind::argument, '"', name, "\" has type ", nb::str(dtype).c_str(),
       ", but a tensor must be an array of booleans, integers or real floats of 16 to 64 bits");
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

bool is_numpy(nb::handle value) { return PyArray_Check(value.ptr()); }

TensorView view_numpy(std::string_view name, nb::handle value, Borrowed& borrowed) {
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  if (is_numpy(value) && PyArray_ISCARRAY_RO(array)) {
    borrowed.keep(nb::borrow(value));
  } else {
    constexpr int kFlags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED;
    const nb::handle copy =
        borrowed.keep(checked(PyArray_CheckFromAny(value.ptr(), nullptr, 0, 0, kFlags, nullptr)));
    array = reinterpret_cast<PyArrayObject*>(copy.ptr());
  }
  const std::span<const std::int64_t> shape(PyArray_DIMS(array), PyArray_NDIM(array));
  return {dtype_of(name, array), borrowed.keep(shape), PyArray_DATA(array)};
}

nb::object numpy_dtype(DType dtype) {
  static std::array<nb::handle, kDTypes.size()> known;  // The GIL guards it.
  nb::handle& entry = known.at(static_cast<std::size_t>(dtype));
  if (!entry) {
    if (dtype == DType::bf16) nb::module_::import_("ml_dtypes");  // It registers the name.
    const std::string_view name = to_string(dtype);
    entry =
        nb::module_::import_("numpy").attr("dtype")(nb::str(name.data(), name.size())).release();
  }
  return nb::borrow(entry);
}

nb::object wrap_numpy(const TensorView& view, std::span<const std::int64_t> strides) {
  return checked(PyArray_NewFromDescr(&PyArray_Type, as_descr(numpy_dtype(view.dtype)),
                                      static_cast<int>(view.shape.size()), view.shape.data(),
                                      strides.empty() ? nullptr : strides.data(),
                                      const_cast<void*>(view.data), NPY_ARRAY_WRITEABLE, nullptr));
}

nb::object to_numpy(const Tensor& tensor) {
  using Memory = std::shared_ptr<void>;
  nb::object array = wrap_numpy(tensor);
  nb::capsule owner(new Memory(tensor.memory()),
                    [](void* memory) noexcept { delete static_cast<Memory*>(memory); });
  auto* raw = reinterpret_cast<PyArrayObject*>(array.ptr());
  if (PyArray_SetBaseObject(raw, owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

}  // namespace treadle::python
