#include "arrays.h"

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

std::optional<ElementType> find_type(const PyArray_Descr* descr) {
  if (descr->type_num == NPY_COMPLEX64) return kComplex64;
  if (descr->type_num == NPY_COMPLEX128) return kComplex128;
  if (descr->type_num < NPY_USERDEF) return find_dtype(descr->kind, 8 * PyDataType_ELSIZE(descr));
  const nb::handle dtype(reinterpret_cast<const PyObject*>(descr));
  return dtype.equal(numpy_dtype(DType::bf16)) ? std::optional(DType::bf16) : std::nullopt;
}

/// `value` where it lies, or else a row-major copy in the host's byte order.
nb::object dense(nb::handle value) {
  if (is_numpy(value) && PyArray_ISCARRAY_RO(reinterpret_cast<PyArrayObject*>(value.ptr()))) {
    return nb::borrow(value);
  }
  constexpr int kFlags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED;
  PyObject* copy = PyArray_CheckFromAny(value.ptr(), nullptr, 0, 0, kFlags, nullptr);
  if (copy == nullptr && PyErr_ExceptionMatches(PyExc_MemoryError) != 0) {
    const nb::python_error error;
    fail(ErrorKind::memory, "an array must be copied into row-major order, but memory is short: ",
         nb::str(error.value()).c_str());
  }
  return checked(copy);
}

DType dtype_of(std::string_view name, PyArrayObject* array) {
  const std::optional<ElementType> type = find_type(PyArray_DESCR(array));
  if (type && !type->complex) return type->real;
  const nb::handle dtype(reinterpret_cast<const PyObject*>(PyArray_DESCR(array)));
  for (std::size_t i = kPlainDTypes; i < kDTypes.size(); ++i) {
    if (dtype.equal(numpy_dtype(DType(i)))) return DType(i);
  }
  fail(ErrorKind::argument, '"', name, "\" has type ", nb::str(dtype).c_str(),
       ", but a tensor must be an array of booleans, integers or real floats of up to 64 bits");
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

bool is_numpy(nb::handle value) { return PyArray_Check(value.ptr()); }

TensorView view_numpy(std::string_view name, nb::handle value, Borrowed& borrowed) {
  auto* array = reinterpret_cast<PyArrayObject*>(borrowed.keep(dense(value)).ptr());
  const std::span<const std::int64_t> shape(PyArray_DIMS(array), PyArray_NDIM(array));
  return {dtype_of(name, array), borrowed.keep(shape), PyArray_DATA(array)};
}

std::optional<Array> borrow_numpy(nb::handle value) {
  if (!is_numpy(value) && !PyArray_IsScalar(value.ptr(), Generic)) return std::nullopt;
  nb::object owner = dense(value);
  auto* array = reinterpret_cast<PyArrayObject*>(owner.ptr());
  const std::optional<ElementType> type = find_type(PyArray_DESCR(array));
  if (!type) return std::nullopt;
  std::vector<std::int64_t> shape(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  if (type->complex) shape.push_back(2);
  return Array::borrow({type->real, shape, PyArray_DATA(array)}, share(std::move(owner)),
                       type->complex);
}

std::optional<ElementType> find_element_type(nb::handle dtype) {
  if (dtype.is(reinterpret_cast<PyObject*>(&PyFloat_Type))) return default_float();
  if (dtype.is(reinterpret_cast<PyObject*>(&PyLong_Type))) return default_int();
  if (dtype.is(reinterpret_cast<PyObject*>(&PyComplex_Type))) {
    return ElementType(default_float(), true);
  }
  numpy_dtype(DType::bf16);  // So that NumPy knows its name.
  PyArray_Descr* descr = nullptr;
  if (dtype.is_none() || PyArray_DescrConverter(dtype.ptr(), &descr) == 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const nb::object owner = nb::steal(reinterpret_cast<PyObject*>(descr));
  return find_type(descr);
}

nb::object numpy_dtype(ElementType type) {
  if (!type.complex) return numpy_dtype(type.real);
  const int number = type == kComplex64 ? NPY_COMPLEX64 : NPY_COMPLEX128;
  return checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(number)));
}

nb::object numpy_dtype(DType dtype) {
  static std::array<nb::handle, kDTypes.size()> known;  // The GIL guards it.
  nb::handle& entry = known.at(static_cast<std::size_t>(dtype));
  if (!entry) {
    // That module registers the names.
    if (dtype == DType::bf16 || is_narrow(dtype)) nb::module_::import_("ml_dtypes");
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
