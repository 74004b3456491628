#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/error.h"
#include "compiled_file.h"
#include "treadle/devices.h"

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

/// What `RunOptions` derives from.
struct Stop {
  std::atomic<bool> terminate = false;
};

// A function that releases the GIL takes its own copy of the session, which `set_providers` may
// meanwhile replace.
// NOLINTBEGIN(performance-unnecessary-value-param)

template <class Work>
auto until(const Stop* stop, const Work& work) {
  if (stop == nullptr) return without_gil(work);
  const Interruption interruption([stop] { return stop->terminate.load(); });
  return without_gil(work);
}

Session open_session(nb::handle model, const SessionOptions& options) {
  if (PyObject_CheckBuffer(model.ptr()) != 0) {
    const auto bytes = nb::borrow<nb::bytes>(checked(PyBytes_FromObject(model.ptr())));
    const std::span content(static_cast<const std::byte*>(bytes.data()), bytes.size());
    return without_gil(
        [&] { return Session::from_bytes({content.begin(), content.end()}, options); });
  }
  const std::string path = path_of(model);
  return without_gil([&] { return Session(path, options); });
}

void construct(Session* self, nb::handle model, const std::string& device,
               const std::string& precision, bool libraries, nb::handle on_host, int threads,
               std::int64_t memory_limit, const Sizes& sizes, bool tune) {
  new (self) Session(open_session(model, {.device = device,
                                          .precision = parse_precision(precision),
                                          .host_operators = host_operators(on_host),
                                          .libraries = libraries,
                                          .threads = threads,
                                          .memory_limit = memory_limit,
                                          .sizes = sizes,
                                          .tune = tune}));
}

/// A sequence is a list of arrays, and an absent optional is None.
nb::list run_values(Session& session, const Names& outputs, nb::handle mapping, const Stop* stop) {
  std::map<std::string, PortValue> feeds;
  for (const auto [key, value] : nb::borrow<nb::dict>(nb::builtins()["dict"](mapping))) {
    const std::string name = nb::str(key).c_str();
    const auto tensor_of = [&](nb::handle item) {
      return Tensor::copy(Borrowed().view(name, item));
    };
    const auto port = std::ranges::find(session.inputs(), name, &Port::name);
    const bool is_list = nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
    PortValue& feed = feeds[name];
    if (is_list && port != session.inputs().end() && port->is_sequence) {
      auto& items = feed.emplace<std::vector<Tensor>>();
      for (const nb::handle item : value) items.push_back(tensor_of(item));
    } else if (!value.is_none()) {
      feed = tensor_of(value);
    }
  }
  nb::list results;
  for (const PortValue& result :
       until(stop, [&] { return session.run_values(feeds, span_of(outputs)); })) {
    if (const auto* items = std::get_if<std::vector<Tensor>>(&result)) {
      nb::list arrays;
      for (const Tensor& item : *items) arrays.append(to_numpy(item));
      results.append(arrays);
    } else {
      const auto* tensor = std::get_if<Tensor>(&result);
      results.append(tensor != nullptr ? to_numpy(*tensor) : nb::none());
    }
  }
  return results;
}

/// Takes any iterable, as onnxruntime does, such as the keys of a dict.
Names names_in(nb::handle given) {
  Names names;
  if (nb::try_cast(given, names)) return names;
  if (nb::isinstance<nb::str>(given) || !nb::try_cast(nb::list(given), names)) {
    throw nb::type_error("output_names must be None or a list of strings");
  }
  return names;
}

nb::list run(Session session, nb::handle names, nb::handle mapping, const Stop* stop) {
  const Names outputs = names_in(names);
  if (!session.has_only_tensors()) return run_values(session, outputs, mapping, stop);
  Borrowed borrowed;
  const std::span<const Feed> feeds = borrowed.feeds(mapping, session.inputs());
  std::vector<Tensor> results = until(stop, [&] {
    std::vector<Tensor> made = session.run(feeds, span_of(outputs));
    if (!borrowed.has_seen_a_value()) return made;
    for (Tensor& result : made) result = result.to("cpu");  // As onnxruntime does.
    return made;
  });
  nb::list list;
  for (Tensor& result : results) {
    list.append(result.device() == "cpu" ? to_numpy(result) : nb::cast(std::move(result)));
  }
  return list;
}

std::vector<Tensor> run_tensors(Session session, const Names& outputs, nb::handle mapping,
                                const Stop* stop) {
  Borrowed borrowed;
  const std::span<const Feed> feeds = borrowed.feeds(mapping);
  return until(stop, [&] { return session.run(feeds, span_of(outputs)); });
}

Memory memory_of(const TensorView& view) {
  return {{{view.shape.begin(), view.shape.end()}, view.dtype},
          view.device,
          {const_cast<void*>(view.data), view.bytes()}};
}

/// Tensors for some inputs or outputs, checked once for many runs.
struct Bound {
  explicit Bound(const std::map<std::string, Value>& given) : values(given) {
    for (const auto& [name, value] : values) bindings.push_back({name, memory_of(value.tensor)});
  }
  Bound(const Bound&) = delete;
  Bound& operator=(const Bound&) = delete;
  ~Bound() = default;

  std::map<std::string, Value> values;
  std::vector<Binding> bindings;
};

void run_into(Session session, const Bound& inputs, const Bound& outputs, const Stop* stop) {
  until(stop, [&] { session.run_into(inputs.bindings, outputs.bindings); });
}

void prepare(Session session, const std::map<std::string, Bounds>& bounds, const Names& outputs) {
  std::map<std::string, SizeRange> ranges;
  for (const auto& [name, given] : bounds) {
    const auto* size = std::get_if<std::int64_t>(&given);
    const auto [min, max] = size != nullptr ? std::pair(*size, *size) : std::get<1>(given);
    ranges[name] = {min, max};
  }
  without_gil([&] { session.prepare(ranges, outputs.value_or(std::vector<std::string>())); });
}

Plan plan(Session session, const std::optional<Sizes>& sizes, const Names& outputs) {
  return without_gil([&] {
    return session.plan(sizes.value_or(Sizes()), outputs.value_or(std::vector<std::string>()));
  });
}

Plan profile(Session session, nb::handle mapping, int repeats, const Names& outputs) {
  Borrowed borrowed;
  const std::span<const Feed> feeds = borrowed.feeds(mapping);
  return without_gil([&] { return session.profile(feeds, repeats, span_of(outputs)); });
}

void set_weights(Session session, nb::handle mapping) {
  Borrowed borrowed;
  const std::span<const Feed> weights = borrowed.feeds(mapping);
  without_gil([&] { session.set_weights(weights); });
}

Tensor get_weight(Session session, const std::string& name) {
  return without_gil([&] { return session.weight(name); });
}

// NOLINTEND(performance-unnecessary-value-param)

/// Shares the memory of an array or a DLPack tensor, unless it has to be laid out anew.
Tensor share_tensor(nb::handle array) {
  auto* borrowed = new Borrowed;
  const std::shared_ptr<void> owner = share(
      nb::capsule(borrowed, [](void* held) noexcept { delete static_cast<Borrowed*>(held); }));
  const TensorView view = borrowed->view("the array", array);
  return {view.dtype,
          {view.shape.begin(), view.shape.end()},
          {owner, const_cast<void*>(view.data)},
          std::string(view.device)};
}

/// A tensor of the type of the array `like`: new, or at an address of the user's.
Tensor make_tensor(nb::handle like, const std::vector<std::int64_t>& shape,
                   const std::string& device, std::optional<std::uintptr_t> address) {
  const DType dtype = Borrowed().view("the element type", like).dtype;
  if (!address) return {dtype, shape, device};
  return {dtype, shape, {std::shared_ptr<void>(), std::bit_cast<void*>(*address)}, device};
}

void copy_tensor(const Tensor& from, const Tensor& to) {
  const auto bytes_of = [](const Tensor& tensor) {
    return memory_of({DType::u8, std::array{tensor.bytes()}, tensor.data(), tensor.device()});
  };
  without_gil([&] {
    reorder(bytes_of(from), bytes_of(to));
    if (to.device() != "cpu") synchronize(to.device());
  });
}

void bind_onnxruntime_parts(nb::module_& module) {
  nb::class_<Stop>(module, "Stop")
      .def(nb::init<>())
      .def_prop_rw(
          "terminate", [](const Stop& self) { return self.terminate.load(); },
          [](Stop& self, nb::handle value) {
            self.terminate = static_cast<bool>(nb::bool_(value));
          });
  nb::class_<Value>(module, "Value")
      .def(nb::init<Tensor>())
      .def_ro("_tensor", &Value::tensor)
      .def("data_ptr",
           [](const Value& self) { return std::bit_cast<std::uintptr_t>(self.tensor.data()); });
  nb::class_<Bound>(module, "Bound").def(nb::init<const std::map<std::string, Value>&>());
  module.def("share_tensor", share_tensor);
  module.def("make_tensor", make_tensor, "like"_a, "shape"_a, "device"_a, "address"_a = nb::none());
  module.def("copy_tensor", copy_tensor);
  nb::class_<Metadata>(module, "ModelMetadata", "What a model's file says about itself.")
      .def_ro("producer_name", &Metadata::producer)
      .def_ro("domain", &Metadata::domain)
      .def_ro("description", &Metadata::description)
      .def_ro("graph_name", &Metadata::graph_name)
      .def_ro("graph_description", &Metadata::graph_description)
      .def_ro("version", &Metadata::version)
      .def_ro("custom_metadata_map", &Metadata::properties);
}

/// As onnxruntime spells it.
std::string onnx_type(const Port& port) {
  std::string type(to_string(port.dtype));
  if (port.dtype == DType::f32) type = "float";
  if (port.dtype == DType::f64) type = "double";
  // ONNX's names for the floats of 4, 6 and 8 bits.
  if (port.dtype == DType::f8e8m0) type.resize(type.size() - 3);
  if (is_float(port.dtype) && bit_width(port.dtype) < 8) type.resize(type.size() - 2);
  std::erase(type, '_');
  type = cat("tensor(", type, ')');
  if (port.is_sequence) type = cat("seq(", type, ')');
  return port.is_optional ? cat("optional(", type, ')') : type;
}

void bind_port(nb::module_& module) {
  const auto shape = [](const Port& port) { return port.shape.value_or(std::vector<Extent>()); };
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

}  // namespace

TensorView Borrowed::view(std::string_view name, nb::handle value) {
  if (is_numpy(value)) return view_numpy(name, value, *this);
  if (nb::isinstance<Tensor>(value)) return nb::cast<const Tensor&>(keep(nb::borrow(value)));
  if (nb::isinstance<Value>(value)) {
    has_seen_a_value_ = true;
    return nb::cast<const Value&>(keep(nb::borrow(value))).tensor;
  }
  if (nb::hasattr(value, "__dlpack__")) return view_dlpack(name, value, *this);
  return view_numpy(name, value, *this);
}

std::span<const Feed> Borrowed::feeds(nb::handle mapping, std::span<const Port> ports) {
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
    nb::object given = nb::borrow(value);
    const auto port =
        PyList_Check(value.ptr()) != 0 ? std::ranges::find(ports, name, &Port::name) : ports.end();
    if (port != ports.end()) {
      given = nb::module_::import_("treadle._values")
                  .attr("from_list")(name, given, numpy_dtype(port->dtype));
    }
    feeds_.push_back({name, view(name, given)});
  }
  return feeds_;
}

void bind_session(nb::module_& module) {
  bind_port(module);
  bind_onnxruntime_parts(module);
  nb::class_<Session>(module, "Session", "The compiled part of InferenceSession.")
      .def("__init__", construct, "model"_a, "device"_a, "precision"_a, "libraries"_a,
           "host_operators"_a.none(), "threads"_a, "memory_limit"_a, "sizes"_a, "tune"_a)
      .def("_become", [](Session& self, const Session& other) { self = other; })
      .def("run", run, "output_names"_a.none(), "input_feed"_a, "run_options"_a = nb::none(),
           "Computes the named values, or for None the model's outputs.")
      .def("run", run, "output_names"_a.none(), "feeds"_a, "run_options"_a = nb::none())
      .def("_run_tensors", run_tensors, "names"_a.none(), "feeds"_a, "stop"_a.none())
      .def("_run_into", run_into, "inputs"_a, "outputs"_a, "stop"_a.none())
      .def("get_overridable_initializers", &Session::optional_inputs, nb::rv_policy::copy)
      .def("get_modelmeta", &Session::metadata, nb::rv_policy::copy)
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
            return to_numpy(get_weight(self, name));
          },
          "name"_a, "A copy of a weight.")
      .def("set_weights", set_weights, "weights"_a, "Replaces several weights, all or none.")
      .def_prop_ro("device", &Session::device)
      .def_prop_ro("precision", [](const Session& self) { return to_string(self.precision()); })
      .def_prop_ro("dimensions", &Session::dimensions)
      .def_prop_ro("compilations", &Session::compilations);
}

}  // namespace treadle::python
