// The page is fixed text (see page/) around one JSON object. Its script reads that object, and
// gives the browser every name as text and never as markup.

#include "api/plan_flow.h"
#include "formats/file.h"
#include "report/timeline.h"
#include "report_page.h"

namespace treadle {
namespace report {
namespace {

double in_seconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

Json steps_for_page(const Plan& plan, const Timeline& timeline) {
  const StepTree tree(plan);
  Json steps = Json::array();
  for (int number = 0; const Plan::Step& step : plan.steps) {
    const Span& span = timeline.spans[number];
    steps.push_back({{"label", step.label},
                     {"kind", name_of(step.kind)},
                     {"origins", step.origins},
                     {"nodes", span.nodes},
                     {"kernel", step.kernel},
                     {"workgroups", step.workgroups},
                     {"flops", step.flops},
                     {"bytes", step.bytes},
                     {"arithmetic", to_string(step.arithmetic)},
                     {"depth", step.depth},
                     {"parent", tree.parent(number)},
                     {"end", tree.end(number)},
                     {"arm", step.arm},
                     {"form", step.form},
                     {"reason", step.reason},
                     {"downloads", step.downloads},
                     {"uploads", step.uploads},
                     {"launches", step.launches},
                     {"start", in_seconds(span.start)},
                     {"time", in_seconds(span.duration)},
                     {"floor", span.floor.seconds},
                     {"bound", span.floor.by_arithmetic ? "arithmetic" : "memory"},
                     {"alive", span.alive_bytes}});
    ++number;
  }
  return steps;
}

Json values_for_page(const Plan& plan) {
  constexpr std::array kPlaces{"arena", "input", "output", "weight", "predicate"};
  Json values = Json::array();
  for (const auto* list : {&plan.values, &plan.outside}) {
    for (const Plan::Value& value : *list) {
      values.push_back({{"name", value.name},
                        {"place", kPlaces.at(static_cast<std::size_t>(value.place))},
                        {"dtype", to_string(value.dtype)},
                        {"shape", value.shape},
                        {"offset", value.offset},
                        {"bytes", value.bytes},
                        {"first", value.first_step},
                        {"last", value.last_step},
                        {"readers", value.readers},
                        {"writers", value.writers}});
    }
  }
  return values;
}

Json nodes_for_page(const Plan& plan) {
  Json nodes = Json::array();
  for (const Plan::Node& node : plan.nodes) {
    nodes.push_back({{"name", node.name},
                     {"type", node.type},
                     {"inputs", node.inputs},
                     {"outputs", node.outputs},
                     {"fate", to_string(node.fate)},
                     {"steps", node.steps}});
  }
  return nodes;
}

Json data_for_page(const Plan& plan, const ReportOptions& options) {
  const Timeline timeline(plan, options);
  Json flows = Json::array();
  for (const Flow& flow : find_flows(plan)) flows.push_back({flow.from, flow.to, flow.value});
  Json choices = Json::array();
  for (const auto& [work, chosen, replaced, gain] : plan.choices) {
    choices.push_back({{"work", work}, {"chosen", chosen}, {"replaced", replaced}, {"gain", gain}});
  }
  return {{"title", options.title},
          {"notes", options.notes},
          {"method", timeline.method},
          {"device", plan.device},
          {"runs", plan.runs},
          {"time", in_seconds(timeline.whole.duration)},
          {"floor", timeline.whole.floor.seconds},
          {"arenaBytes", plan.arena_bytes},
          {"mostAliveBytes", plan.most_alive_bytes},
          {"weightBytes", plan.weight_bytes},
          {"steps", steps_for_page(plan, timeline)},
          {"values", values_for_page(plan)},
          {"nodes", nodes_for_page(plan)},
          {"flows", std::move(flows)},
          {"choices", std::move(choices)},
          {"sources", plan.sources}};
}

/// Only "<" can end a script element, or change how its end is found. JSON has it only in strings.
std::string as_script_text(std::string_view json) {
  std::string text;
  for (const char letter : json) {
    text += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return text;
}

}  // namespace
}  // namespace report

std::string_view to_string(Plan::Node::Fate fate) {
  constexpr std::array kFates{"computed", "merged", "constant", "unused"};
  return kFates.at(static_cast<std::size_t>(fate));
}

void write_html(const Plan& plan, const std::string& path, const ReportOptions& options) {
  using namespace report;
  formats::check_writable(path);
  const std::string data = as_script_text(dump(data_for_page(plan, options)));
  formats::write_atomically(path, {{kPageBeforeData, data, kPageAfterData}});
}

}  // namespace treadle
