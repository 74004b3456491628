#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "bindings.h"

namespace treadle::python {
namespace {

using namespace nb::literals;
using Names = std::optional<std::vector<std::string>>;
using Text = std::optional<std::string>;
using Sizes = std::map<std::string, std::int64_t>;
using Bounds = std::variant<std::int64_t, std::pair<std::int64_t, std::int64_t>>;

std::span<const std::string> span_of(const Names& names) {
  return names ? std::span(*names) : std::span<const std::string>();
}

/// The device that the first of onnxruntime's providers stands for.
std::string device_of(const std::vector<std::string>& providers) {
  if (providers.empty()) return "";
  if (providers[0] == "CPUExecutionProvider") return "cpu";
  return providers[0] == "CUDAExecutionProvider" ? "cuda" : providers[0];
}

void construct(Session* self, nb::handle model, const Text& device, const Text& precision,
               const Names& providers, bool libraries, nb::handle on_host) {
  if (device && providers) fail(ErrorKind::argument, "give a device or providers, but not both");
  const SessionOptions options{.device = providers ? device_of(*providers) : device.value_or(""),
                               .precision = parse_precision(precision.value_or("f32")),
                               .host_operators = host_operators(on_host),
                               .libraries = libraries};
  if (PyObject_CheckBuffer(model.ptr()) != 0) {
    const auto bytes = nb::borrow<nb::bytes>(checked(PyBytes_FromObject(model.ptr())));
    const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
    without_gil([&] {
      new (self) Session(Session::from_bytes({content.begin(), content.end()}, options));
    });
    return;
  }
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(model.ptr(), static_cast<void*>(&encoded)) == 0)
    throw nb::python_error();
  const std::string path = nb::steal<nb::bytes>(encoded).c_str();
  without_gil([&] { new (self) Session(path, options); });
}

nb::list run(Session& session, const Names& outputs, nb::handle mapping) {
  Borrowed borrowed;
  const std::span<const Feed> feeds = borrowed.feeds(mapping);
  std::vector<Tensor> results = without_gil([&] { return session.run(feeds, span_of(outputs)); });
  nb::list list;
  for (Tensor& result : results) {
    list.append(result.device() == "cpu" ? to_numpy(result) : nb::cast(std::move(result)));
  }
  return list;
}

void prepare(Session& session, const std::map<std::string, Bounds>& bounds, const Names& outputs) {
  std::map<std::string, SizeRange> ranges;
  for (const auto& [name, given] : bounds) {
    const auto* size = std::get_if<std::int64_t>(&given);
    const auto [min, max] = size != nullptr ? std::pair(*size, *size) : std::get<1>(given);
    ranges[name] = {min, max};
  }
  without_gil([&] { session.prepare(ranges, outputs.value_or(std::vector<std::string>())); });
}

Plan plan(Session& session, const std::optional<Sizes>& sizes, const Names& outputs) {
  return without_gil([&] {
    return session.plan(sizes.value_or(Sizes()), outputs.value_or(std::vector<std::string>()));
  });
}

Plan profile(Session& session, nb::handle mapping, int repeats, const Names& outputs) {
  Borrowed borrowed;
  const std::span<const Feed> feeds = borrowed.feeds(mapping);
  return without_gil([&] { return session.profile(feeds, repeats, span_of(outputs)); });
}

void set_weights(Session& session, nb::handle mapping) {
  Borrowed borrowed;
  const std::span<const Feed> weights = borrowed.feeds(mapping);
  without_gil([&] { session.set_weights(weights); });
}

void set_weight(Session& session, const std::string& name, nb::handle value) {
  Borrowed borrowed;
  const TensorView view = borrowed.view(name, value);
  without_gil([&] { session.set_weight(name, view); });
}

/// As onnxruntime spells it.
std::string onnx_type(const Port& port) {
  if (port.dtype == DType::f32) return "tensor(float)";
  return port.dtype == DType::f64 ? "tensor(double)" : cat("tensor(", port.dtype, ')');
}

void bind_port(nb::module_& module) {
  const auto shape = [](const Port& port) { return port.shape; };
  nb::class_<Port>(module, "NodeArg", "An input or output, as the model declares it.")
      .def_ro("name", &Port::name)
      .def_prop_ro("type", onnx_type)
      .def_prop_ro("dtype", [](const Port& port) { return numpy_dtype(port.dtype); })
      .def_prop_ro("shape", shape)
      .def("__repr__", [](const Port& port) {
        return nb::str("NodeArg(name={!r}, type={!r}, shape={})")
            .format(port.name, onnx_type(port), port.shape);
      });
}

void bind_plan(nb::module_& module) {
  nb::class_<Plan::Value>(module, "PlanValue", "A value in the arena.")
      .def_ro("name", &Plan::Value::name)
      .def_prop_ro("dtype", [](const Plan::Value& value) { return numpy_dtype(value.dtype); })
      .def_ro("shape", &Plan::Value::shape)
      .def_ro("offset", &Plan::Value::offset)
      .def_ro("bytes", &Plan::Value::bytes)
      .def_ro("first_step", &Plan::Value::first_step)
      .def_ro("last_step", &Plan::Value::last_step)
      .def("__repr__", [](const Plan::Value& value) {
        return cat("PlanValue(\"", value.name, "\", ", value.bytes, " bytes at ", value.offset,
                   ", steps ", value.first_step, " to ", value.last_step, ')');
      });
  nb::class_<Plan::Step>(module, "PlanStep", "The launch of one fused kernel.")
      .def_ro("label", &Plan::Step::label)
      .def_ro("origins", &Plan::Step::origins)
      .def_ro("kernel", &Plan::Step::kernel)
      .def_ro("workgroups", &Plan::Step::workgroups)
      .def_ro("flops", &Plan::Step::flops)
      .def_ro("bytes", &Plan::Step::bytes)
      .def_ro("seconds", &Plan::Step::seconds)
      .def_ro("depth", &Plan::Step::depth)
      .def_ro("form", &Plan::Step::form)
      .def_ro("reason", &Plan::Step::reason)
      .def_ro("downloads", &Plan::Step::downloads)
      .def_ro("uploads", &Plan::Step::uploads)
      .def("__repr__", [](const Plan::Step& step) {
        return cat("PlanStep(", step.label, ", computing ", step.origins, ')');
      });
  nb::class_<Plan>(module, "Plan", "How a model runs for one set of sizes.")
      .def_ro("values", &Plan::values)
      .def_ro("steps", &Plan::steps)
      .def_ro("sources", &Plan::sources)
      .def_ro("arena_bytes", &Plan::arena_bytes)
      .def_ro("most_alive_bytes", &Plan::most_alive_bytes)
      .def_ro("weight_bytes", &Plan::weight_bytes)
      .def("__repr__", [](const Plan& plan) {
        return cat("Plan(", plan.steps.size(), " steps, arena of ", plan.arena_bytes, " bytes)");
      });
}

}  // namespace

TensorView Borrowed::view(std::string_view name, nb::handle value) {
  if (is_numpy(value)) return view_numpy(name, value, *this);
  if (nb::isinstance<Tensor>(value)) return nb::cast<const Tensor&>(keep(nb::borrow(value)));
  if (nb::hasattr(value, "__dlpack__")) return view_dlpack(name, value, *this);
  return view_numpy(name, value, *this);
}

std::span<const Feed> Borrowed::feeds(nb::handle mapping) {
  const bool is_dict = nb::isinstance<nb::dict>(mapping);
  if (!is_dict && !nb::hasattr(mapping, "keys")) {
    fail(ErrorKind::argument, "tensors must come in a mapping from their names, not in a ",
         nb::inst_name(mapping).c_str());
  }
  const nb::dict items =
      nb::borrow<nb::dict>(is_dict ? nb::borrow(mapping) : nb::builtins()["dict"](mapping));
  feeds_.reserve(items.size());
  objects_.reserve(2 * items.size());
  for (const auto [key, value] : items) {
    std::string_view name;
    if (!nb::try_cast(keep(nb::borrow(key)), name)) {
      fail(ErrorKind::argument, "a tensor's name must be a string, not ", nb::repr(key).c_str());
    }
    feeds_.push_back({name, view(name, nb::borrow(value))});
  }
  return feeds_;
}

void bind_session(nb::module_& module) {
  bind_port(module);
  bind_plan(module);
  nb::class_<Session>(module, "InferenceSession", "An ONNX model, compiled for a device.",
                      nb::is_weak_referenceable(), nb::dynamic_attr())
      .def("__init__", construct, "path_or_bytes"_a, "device"_a = nb::none(),
           "precision"_a = nb::none(), nb::kw_only(), "providers"_a = nb::none(),
           "libraries"_a = true, "host_operators"_a.none() = nb::none())
      .def("run", run, "output_names"_a.none(), "feeds"_a,
           "Computes the named values, or for None the model's outputs.")
      .def("get_inputs", &Session::inputs, nb::rv_policy::copy)
      .def("get_outputs", &Session::outputs, nb::rv_policy::copy)
      .def("prepare", prepare, "ranges"_a, "output_names"_a = nb::none(),
           "Compiles and reserves for a size, or an inclusive (min, max), of each dynamic "
           "dimension.")
      .def("plan", plan, "sizes"_a = nb::none(), "output_names"_a = nb::none(),
           "The kernel launches and the layout of the arena.")
      .def("profile", profile, "feeds"_a, "repeats"_a = 10, "output_names"_a = nb::none(),
           "Runs, and gives the plan with the median time of each step.")
      .def("weight_names", &Session::weight_names)
      .def(
          "get_weight",
          [](const Session& self, const std::string& name) {
            return to_numpy(without_gil([&] { return self.weight(name); }));
          },
          "name"_a, "A copy of a weight.")
      .def("set_weight", set_weight, "name"_a, "value"_a,
           "Replaces a weight with a copy of a tensor of the same type and shape.")
      .def("set_weights", set_weights, "weights"_a, "Replaces several weights, all or none.")
      .def_prop_ro("device", &Session::device)
      .def_prop_ro("precision", [](const Session& self) { return to_string(self.precision()); })
      .def_prop_ro("dimensions", &Session::dimensions)
      .def_prop_ro("compilations", &Session::compilations);
}

}  // namespace treadle::python
