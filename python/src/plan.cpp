#include "plan.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "compiled_file.h"
#include "treadle/report.h"

namespace treadle::python {
namespace {

template <void (*Write)(const Plan&, const std::string&, const ReportOptions&)>
void write(const Plan& plan, nb::handle path, std::string title, double peak, double bandwidth) {
  const ReportOptions options{.title = std::move(title), .peak = peak, .bandwidth = bandwidth};
  const std::string encoded = path_of(path);
  without_gil([&] { Write(plan, encoded, options); });
}

void bind_parts(nb::module_& module) {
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
      .def_ro("launches", &Plan::Step::launches)
      .def_ro("depth", &Plan::Step::depth)
      .def_ro("form", &Plan::Step::form)
      .def_ro("reason", &Plan::Step::reason)
      .def_ro("downloads", &Plan::Step::downloads)
      .def_ro("uploads", &Plan::Step::uploads)
      .def("__repr__", [](const Plan::Step& step) {
        return cat("PlanStep(", step.label, ", computing ", step.origins, ')');
      });
  nb::class_<Plan::Choice>(module, "PlanChoice", "Work for which tuning found a faster candidate.")
      .def_ro("work", &Plan::Choice::work)
      .def_ro("chosen", &Plan::Choice::chosen)
      .def_ro("replaced", &Plan::Choice::replaced)
      .def_ro("gain", &Plan::Choice::gain)
      .def("__repr__", [](const Plan::Choice& choice) {
        return cat("PlanChoice(", choice.work, ": ", choice.chosen, ')');
      });
  nb::class_<Plan::Node>(module, "PlanNode", "A node of the model, and what became of it.")
      .def_ro("name", &Plan::Node::name)
      .def_ro("type", &Plan::Node::type)
      .def_ro("inputs", &Plan::Node::inputs)
      .def_ro("outputs", &Plan::Node::outputs)
      .def_prop_ro("fate", [](const Plan::Node& node) { return to_string(node.fate); })
      .def_ro("steps", &Plan::Node::steps)
      .def("__repr__", [](const Plan::Node& node) {
        return cat("PlanNode(\"", node.name, "\", ", node.type, ", ", node.fate, ", steps ",
                   node.steps, ')');
      });
}

}  // namespace

void bind_plan(nb::module_& module) {
  using namespace nb::literals;
  bind_parts(module);
  nb::class_<Plan>(module, "Plan", "How a model runs for one set of sizes.")
      .def_ro("values", &Plan::values)
      .def_ro("steps", &Plan::steps)
      .def_ro("nodes", &Plan::nodes)
      .def_ro("choices", &Plan::choices)
      .def_ro("sources", &Plan::sources)
      .def_ro("arena_bytes", &Plan::arena_bytes)
      .def_ro("most_alive_bytes", &Plan::most_alive_bytes)
      .def_ro("weight_bytes", &Plan::weight_bytes)
      .def("write_html", write<write_html>, "path"_a, nb::kw_only(), "title"_a = "", "peak"_a = 0.0,
           "bandwidth"_a = 0.0, "Writes a page of the graph, the arena, the sources and any times.")
      .def("write_trace", write<write_trace>, "path"_a, nb::kw_only(), "title"_a = "",
           "peak"_a = 0.0, "bandwidth"_a = 0.0, "Writes a profile as a trace that Perfetto opens.")
      .def("__repr__", [](const Plan& plan) {
        return cat("Plan(", plan.steps.size(), " steps, arena of ", plan.arena_bytes, " bytes)");
      });
}

}  // namespace treadle::python
