#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <ctime>

#include "arrays.h"
#include "base/text.h"
#include "compiled_file.h"
#include "functions.h"
#include "llm.h"
#include "plan.h"
#include "treadle/treadle.h"
#include "tree.h"

namespace treadle::python {
namespace {

using namespace nb::literals;

/// `classes` is the dictionary from each kind of error to its class.
void translate(const std::exception_ptr& thrown, void* classes) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupted&) {
    if (PyErr_Occurred() != nullptr) return;  // A signal's handler has raised.
    const nb::object type = nb::handle(static_cast<PyObject*>(classes))["terminated"];
    PyErr_SetString(type.ptr(), "the run has ended, since its options' terminate flag is set");
  } catch (const std::bad_alloc&) {
    const nb::object type = nb::handle(static_cast<PyObject*>(classes))["memory"];
    PyErr_SetString(type.ptr(), "the host is out of memory");
  } catch (const Error& error) {
    const nb::object type =
        nb::handle(static_cast<PyObject*>(classes))[nb::cast(to_string(error.kind()))];
    // Names in a model need not be valid UTF-8.
    const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = checked(PyUnicode_DecodeUTF8(error.what(), length, "replace"));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

void bind_devices(nb::module_& module) {
  nb::class_<DeviceInfo>(module, "DeviceInfo", "A device, or a back end that has none.")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("available", &DeviceInfo::available)
      .def_ro("description", &DeviceInfo::description)
      .def_ro("architecture", &DeviceInfo::architecture)
      .def_ro("cores", &DeviceInfo::cores)
      .def_ro("software", &DeviceInfo::software)
      .def("__repr__", [](const DeviceInfo& device) {
        return cat("DeviceInfo(", device.name,
                   device.available ? ", " : ", not available: ", device.description, ')');
      });
  module.def("devices", devices, nb::call_guard<Unlocked>(),
             "Every device, and every back end that has none.");
  module.def(
      "resolve_device",
      [](const std::optional<std::string>& name) { return resolve_device(name.value_or("")); },
      "name"_a = nb::none(), nb::call_guard<Unlocked>(),
      "The full name of the device that a name such as \"auto\" selects.");

  nb::class_<DeviceRates>(module, "DeviceRates", "What a device can do at best, in one second.")
      .def_ro("flops", &DeviceRates::flops)
      .def_ro("narrow_flops", &DeviceRates::narrow_flops)
      .def_ro("bf16_flops", &DeviceRates::bf16_flops)
      .def_ro("int8_flops", &DeviceRates::int8_flops)
      .def_ro("bytes", &DeviceRates::bytes);
  module.def(
      "measure_device",
      [](const std::optional<std::string>& name) { return measure_device(name.value_or("")); },
      "name"_a = nb::none(), nb::call_guard<Unlocked>(),
      "Measures a device's peak rates with generated kernels.");
}

}  // namespace

Unlocked::~Unlocked() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {  // The unwinding by which Python ends a thread.
    while (true) pause();
  }
}

bool SignalWatch::operator()() {
  constexpr std::int64_t kMilliseconds = 50;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const std::int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (now < next_look_) return false;
  const bool is_first = std::exchange(next_look_, now + kMilliseconds) == 0;
  // Only the main thread handles signals, so no other waits for the GIL.
  if (is_first || syscall(SYS_gettid) != getpid()) return false;
  const nb::gil_scoped_acquire acquired;
  return PyErr_CheckSignals() != 0;
}

}  // namespace treadle::python

NB_MODULE(_core, module) {
  using namespace treadle::python;
  // Sessions that are still alive when the interpreter ends are no fault.
  nb::set_leak_warnings(false);
  import_numpy();
  nb::object classes = nb::module_::import_("treadle._errors").attr("BY_KIND");
  nb::register_exception_translator(translate, classes.release().ptr());
  module.attr("__version__") = treadle::version();
  bind_devices(module);
  bind_tensor(module);
  bind_plan(module);
  bind_session(module);
  bind_compiled_file(module);
  bind_array(module);
  bind_tree(module);
  bind_jit(module);
  bind_transforms(module);
  bind_library(module);
  bind_numerics(module);
  bind_llm(module);
  bind_training(module);
}
