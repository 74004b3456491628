#include "arrays.h"

namespace treadle::python {
namespace {

/// What Python holds of a symbolic size. treadle._size makes it stand in for an `int`.
struct SizeObject {
  Size size;
};

nb::handle size_type;  // NOLINT(*-non-const-global-variables): set when the module loads.

// `isinstance` asks for `__class__`, so code that tests for an `int` takes the same path.
PyObject* get_attribute(PyObject* self, PyObject* name) {
  auto* integer = reinterpret_cast<PyObject*>(&PyLong_Type);
  if (PyUnicode_CompareWithASCIIString(name, "__class__") == 0) return Py_NewRef(integer);
  PyObject* found = PyObject_GenericGetAttr(self, name);
  if (found != nullptr || PyObject_HasAttr(integer, name) == 0) return found;
  PyErr_Clear();
  const nb::object value = nb::steal(PyNumber_Index(self));
  return value ? PyObject_GetAttr(value.ptr(), name) : nullptr;
}

}  // namespace

bool is_symbolic_size(nb::handle value) { return value.type().is(size_type); }

std::optional<Size> find_size(nb::handle value) {
  if (is_symbolic_size(value)) return nb::inst_ptr<SizeObject>(value)->size;
  if (PyIndex_Check(value.ptr()) == 0) return std::nullopt;
  const std::int64_t number = PyLong_AsLongLong(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return number;
}

nb::object from_size(const Size& size) {
  return size.symbolic() ? nb::cast(SizeObject{size}) : nb::int_(size.example());
}

void bind_size(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kSlots{
      {{Py_tp_getattro, reinterpret_cast<void*>(get_attribute)}}};
  size_type = nb::class_<SizeObject>(module, "Size", nb::type_slots(kSlots.data()),
                                     "A size that varies between calls of a function.")
                  .def("__index__", [](const Size& self) { return self.value(); })
                  .def_static("_add", [](const Size& a, const Size& b) { return a + b; })
                  .def_static("_mul", [](const Size& a, const Size& b) { return a * b; })
                  .def_static("_floordiv", [](const Size& a, const Size& b) { return a / b; })
                  .def_static("_eq", [](const Size& a, const Size& b) { return a == b; })
                  .def_static("_lt", [](const Size& a, const Size& b) { return a < b; });
}

}  // namespace treadle::python
