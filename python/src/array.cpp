#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "base/text.h"
#include "treadle/frontend.h"

namespace treadle::python {
namespace {

using namespace nb::literals;

// NOLINTBEGIN(*-non-const-global-variables): set when the module loads.
nb::handle array_type;
nb::handle locate_user;
// NOLINTEND(*-non-const-global-variables)

std::optional<Array> find_integer(nb::handle value) {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow == 0) return Array(number);
  const std::uint64_t large = PyLong_AsUnsignedLongLong(value.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return Array::of<std::uint64_t>({}, {large});
}

nb::object from_number(const Number& number, ElementType type) {
  switch (number.kind) {
    case Number::Kind::boolean: return nb::bool_(number.integer != 0);
    case Number::Kind::integer:
      return type == DType::u64 ? nb::int_(static_cast<std::uint64_t>(number.integer))
                                : nb::int_(number.integer);
    case Number::Kind::real: return nb::float_(number.real);
    default: return checked(PyComplex_FromDoubles(number.real, number.imag));
  }
}

nb::tuple shape_of(const Array& array) {
  auto shape = nb::steal<nb::tuple>(checked(PyTuple_New(array.rank())).release());
  for (int axis = 0; axis < array.rank(); ++axis) {
    PyTuple_SetItem(shape.ptr(), axis, from_size(array.shape()[axis]).release().ptr());
  }
  return shape;
}

std::string location() {
  const nb::gil_scoped_acquire held;
  return nb::cast<std::string>(locate_user());
}

void run_unlocked(const std::function<void()>& work) {
  // It may be called again from a callback, or from work that has let go of the lock already.
  const nb::gil_scoped_acquire held;
  without_gil(work);
}

}  // namespace

std::optional<Array> find_array(nb::handle value) {
  PyObject* object = value.ptr();
  if (value.type().is(array_type)) return nb::inst_ptr<ArrayObject>(value)->array;
  // NumPy's float64 and complex128 derive from Python's types, but are not weak.
  if (std::optional<Array> array = borrow_numpy(value)) return array;
  if (PyFloat_Check(object)) return Array(PyFloat_AsDouble(object));
  if (PyBool_Check(object)) return Array(object == Py_True);
  if (PyLong_Check(object)) return find_integer(value);
  if (PyComplex_Check(object)) {
    return Array(Number{Number::Kind::complex, 0, PyComplex_RealAsDouble(object),
                        PyComplex_ImagAsDouble(object)});
  }
  if (is_symbolic_size(value)) return Array(*find_size(value));
  if (nb::isinstance<Tensor>(value))
    return Array::borrow(*nb::inst_ptr<Tensor>(value), share(nb::borrow(value)));
  return std::nullopt;
}

Array to_array(nb::handle value) {
  if (std::optional<Array> array = find_array(value)) return std::move(*array);
  if (is_numpy(value)) {
    const nb::object dtype = value.attr("dtype");
    throw nb::type_error(
        cat("arrays cannot hold ", nb::str(nb::handle(dtype)).c_str(), ". Convert it first")
            .c_str());
  }
  throw nb::type_error(
      cat("expected an array or a number, but got a value of type ", nb::inst_name(value).c_str())
          .c_str());
}

nb::object from_array(const Array& array) {
  Array owned = array.owned();
  nb::object object = nb::inst_alloc(array_type);
  new (nb::inst_ptr<ArrayObject>(object)) ArrayObject{std::move(owned)};
  nb::inst_mark_ready(object);
  return object;
}

std::shared_ptr<void> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire locked;
            Py_DECREF(held);
          }};
}

void bind_array(nb::module_& module) {
  bind_size(module);
  array_type =
      nb::class_<ArrayObject>(module, "Array", nb::is_weak_referenceable(),
                              "An immutable array on a device, or a value that is being traced.")
          .def_prop_ro("shape", shape_of)
          .def_prop_ro("dtype", [](const Array& self) { return self.dtype(); })
          .def_prop_ro("ndim", [](const Array& self) { return self.rank(); })
          .def_prop_ro("size", [](const Array& self) { return self.count(); })
          .def_prop_ro("weak_type", [](const Array& self) { return self.is_weak(); })
          .def_prop_ro("device", [](const Array& self) { return self.device(); })
          .def_prop_ro("_traced", [](const Array& self) { return self.is_traced(); })
          .def("_tensor", [](const Array& self) { return self.tensor(); })
          .def("_item", [](const Array& self) { return from_number(self.item(), self.dtype()); })
          .def(
              "delete", [](const Array& self) { self.release(); }, "Frees the elements now.")
          .def("is_deleted", [](const Array& self) { return self.is_released(); });

  module.def("as_array", [](nb::handle value) { return to_array(value); });

  module.def("device_put", device_put);
  module.def("default_device", default_device);
  module.def("set_default_device", set_default_device);
  module.def("x64_enabled", x64_enabled);
  module.def("enable_x64", enable_x64);

  locate_user = nb::object(nb::module_::import_("treadle._errors").attr("user_line")).release();
  set_frontend({location, run_unlocked});
}

}  // namespace treadle::python
