#include "compiled_file.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "treadle/compiled_file.h"

namespace treadle::python {
namespace {

Workload workload_of(nb::handle parts) {
  using Ranges = std::map<std::string, std::pair<std::int64_t, std::int64_t>>;
  Workload workload{.shapes = nb::cast<decltype(Workload::shapes)>(parts[1])};
  for (const auto& [name, range] : nb::cast<Ranges>(parts[0])) {
    workload.dimensions[name] = {range.first, range.second};
  }
  Borrowed borrowed;
  for (const Feed& feed : borrowed.feeds(parts[2])) {
    workload.inputs.emplace(feed.name, Tensor::copy(feed.tensor));
  }
  return workload;
}

void compile(nb::handle model, nb::handle output, std::vector<std::string> devices,
             const nb::list& workloads, std::vector<int> threads, const std::string& precision,
             nb::handle on_host, bool tune) {
  BuildOptions options{.devices = std::move(devices),
                       .precision = parse_precision(precision),
                       .host_operators = host_operators(on_host),
                       .tune = tune};
  if (!threads.empty()) options.threads = std::move(threads);
  for (const nb::handle parts : workloads) options.workloads.push_back(workload_of(parts));
  const std::string from = path_of(model);
  const std::string to = path_of(output);
  without_gil([&] { compile_model(from, to, options); });
}

}  // namespace

std::string path_of(nb::handle path) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded)) == 0)
    throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

void bind_compiled_file(nb::module_& module) {
  using namespace nb::literals;
  module.def("compile_model", compile, "model"_a, "output"_a, "devices"_a, "workloads"_a,
             "threads"_a, "precision"_a, "host_operators"_a.none(), "tune"_a);
  nb::class_<CompiledFile>(module, "CompiledFile", "The contents of what compile_model wrote.")
      .def(
          "__init__",
          [](CompiledFile* self, nb::handle path) {
            const std::string encoded = path_of(path);
            without_gil([&] { new (self) CompiledFile(encoded); });
          },
          "path"_a)
      .def("names", &CompiledFile::names, "Those of the model, its weights and its kernels.")
      .def(
          "read",
          [](const CompiledFile& self, const std::string& name) {
            const std::span<const std::byte> bytes = self.read(name);
            return nb::bytes(bytes.data(), bytes.size());
          },
          "name"_a);
}

}  // namespace treadle::python
