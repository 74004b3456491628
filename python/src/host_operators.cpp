#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"

namespace treadle::python {
namespace {

nb::list views_of(HostTensors tensors) {
  nb::list views;
  // NumPy would allocate for a null address, which an empty tensor may have. That does no harm.
  for (const auto& [dtype, shape, data] : tensors) views.append(wrap_numpy({dtype, shape, data}));
  return views;
}

std::vector<HostOperator::Type> infer(nb::handle adapter,
                                      std::span<const HostOperator::Type> inputs,
                                      const HostOperator::Attributes& attributes) {
  nb::list given;
  for (const auto& [dtype, shape] : inputs) given.append(nb::make_tuple(numpy_dtype(dtype), shape));
  std::vector<HostOperator::Type> types;
  for (const nb::handle pair : adapter.attr("_infer")(given, attributes)) {
    Borrowed borrowed;
    types.push_back({borrowed.view("an output of a host operator", pair[0]).dtype,
                     nb::cast<std::vector<std::int64_t>>(pair[1])});
  }
  return types;
}

}  // namespace

std::vector<HostOperator> host_operators(nb::handle mapping) {
  std::vector<HostOperator> operators;
  if (mapping.is_none()) return operators;
  for (const nb::handle item : nb::module_::import_("treadle._host").attr("adapt")(mapping)) {
    const nb::object adapter = item[2];
    const auto held = std::static_pointer_cast<PyObject>(share(adapter));
    HostOperator& host =
        operators.emplace_back(nb::cast<std::string>(item[0]), nb::cast<std::string>(item[1]));
    host.call = [held](HostTensors inputs, HostTensors outputs, const auto& attributes) {
      const nb::gil_scoped_acquire acquired;
      nb::handle(held.get()).attr("_call")(views_of(inputs), views_of(outputs), attributes);
    };
    if (adapter.attr("outputs").is_none()) continue;
    host.outputs = [held](std::span<const HostOperator::Type> inputs, const auto& attributes) {
      const nb::gil_scoped_acquire acquired;
      return infer(held.get(), inputs, attributes);
    };
  }
  return operators;
}

}  // namespace treadle::python
