#include "commands.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/progress_line.h"
#include "base/scalar.h"
#include "feeds.h"
#include "formats/file.h"
#include "treadle/report.h"
#include "treadle/treadle.h"

namespace treadle::cli {
namespace {

constexpr std::int64_t kElementsShown = 10;
constexpr int kFewestRuns = 5;
constexpr int kMostRuns = 100'000;
constexpr int kMostProfiled = 100;

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

Progress progress_for(const Options& options) {
  return options.quiet ? Progress([](std::string_view, int, int) {}) : ProgressLine();
}

/// A host operator that can be planned, but has no function to run.
HostOperator placeholder(const std::string& type) {
  const std::size_t dot = type.rfind('.');
  const auto refuse = [type](HostTensors /*inputs*/, HostTensors /*outputs*/,
                             const HostOperator::Attributes& /*attributes*/) {
    fail(ErrorKind::unsupported, "the command line cannot run the host operator ", type);
  };
  return {dot == std::string::npos ? "" : type.substr(0, dot), type.substr(dot + 1), refuse};
}

Session open_session(const Options& options) {
  std::vector<HostOperator> hosted;
  std::ranges::transform(options.host_operators, std::back_inserter(hosted), placeholder);
  return Session(options.model, {.device = options.device,
                                 .precision = parse_precision(options.precision),
                                 .progress = progress_for(options),
                                 .host_operators = std::move(hosted),
                                 .libraries = !options.no_libraries,
                                 .tune = options.tune});
}

Json start_report(const Session& session, const Options& options) {
  return {{"model", options.model},
          {"device", session.device()},
          {"precision", to_string(session.precision())}};
}

Json describe(const std::vector<NamedTensor>& tensors) {
  Json list = Json::array();
  for (const auto& [name, tensor, untyped] : tensors) {
    list.push_back(
        {{"name", name}, {"dtype", to_string(tensor.dtype())}, {"shape", tensor.shape()}});
  }
  return list;
}

Json describe(const std::vector<Port>& ports) {
  const Overloaded extent{[](std::monostate) { return Json(); },
                          [](const auto& known) { return Json(known); }};
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = port.shape ? Json::array() : Json();
    for (const Extent& size : port.shape.value_or(std::vector<Extent>())) {
      shape.push_back(std::visit(extent, size));
    }
    list.push_back({{"name", port.name}, {"dtype", to_string(port.dtype)}, {"shape", shape}});
  }
  return list;
}

/// JSON has no numbers for NaN and the infinities, so those become text.
Json first_elements(const Tensor& tensor) {
  Json list = Json::array();
  const int width = byte_width(tensor.dtype());
  for (std::int64_t i = 0; i < std::min(tensor.count(), kElementsShown); ++i) {
    Scalar element{tensor.dtype()};
    std::memcpy(&element.bits, static_cast<const char*>(tensor.data()) + i * width, width);
    if (is_float(element.dtype)) {
      const double value = element.to_double();
      list.push_back(std::isfinite(value) ? Json(value) : Json(cat(value)));
    } else {
      list.push_back(is_signed(element.dtype) ? Json(element.to_int()) : Json(element.bits));
    }
  }
  return list;
}

Json describe(const Plan::Step& step) {
  return {
      {"kernel", step.kernel >= 0 ? Json(step.kernel) : Json(step.form.empty() ? "library" : "")},
      {"label", step.label},
      {"computes", step.origins},
      {"workgroups", step.workgroups},
      {"flops", step.flops},
      {"bytes", step.bytes},
      {"depth", step.depth},
      {"form", step.form},
      {"reason", step.reason},
      {"downloads", step.downloads},
      {"uploads", step.uploads}};
}

Json describe(const Plan::Value& value) {
  return {{"name", value.name},          {"dtype", to_string(value.dtype)},
          {"shape", value.shape},        {"offset", value.offset},
          {"bytes", value.bytes},        {"first_step", value.first_step},
          {"last_step", value.last_step}};
}

/// Times whole calls of `run`, after a tenth as long of warming up.
Json time_runs(Session& session, std::span<const Feed> feeds, const Options& options) {
  const double budget = options.seconds * 1e3;
  const Stopwatch warming;
  do {
    session.run(feeds, options.values);
  } while (options.runs == 0 && warming.milliseconds() < budget / 10);

  const Progress progress = progress_for(options);
  const Stopwatch all;
  std::vector<double> times;
  for (double part = 0; part < 1;) {
    const Stopwatch one;
    session.run(feeds, options.values);
    times.push_back(one.milliseconds());
    const auto count = static_cast<double>(times.size());
    part = options.runs > 0
               ? count / options.runs
               : std::clamp(all.milliseconds() / budget, count / kMostRuns, count / kFewestRuns);
    progress("timing", std::min(100, static_cast<int>(100 * part)), 100);
  }
  std::ranges::sort(times);
  const auto percentile = [&](std::size_t percent) { return times[times.size() * percent / 100]; };
  return {{"runs", times.size()},        {"min_ms", times.front()},  {"p10_ms", percentile(10)},
          {"median_ms", percentile(50)}, {"p90_ms", percentile(90)}, {"p99_ms", percentile(99)}};
}

void refuse_replacing(const std::filesystem::path& path, const std::filesystem::path& source,
                      std::string_view what) {
  std::error_code ignored;
  if (std::filesystem::equivalent(path, source, ignored))
    fail(ErrorKind::argument, "the output would replace ", what, ". Give it another name");
}

/// Refuses at once a file that cannot be written, or that the command names as one to read.
void check_destination(const std::string& path, const Options& options) {
  refuse_replacing(path, options.model, "the model");
  for (const std::string& input : options.inputs)
    refuse_replacing(path, path_of_input(input), "an input");
  formats::check_writable(path);
}

/// Opens the model for a command that may write to `path`.
Session open_session(const Options& options, const std::optional<std::string>& path) {
  if (!path) return open_session(options);
  check_destination(*path, options);
  Session session = open_session(options);
  const std::filesystem::path folder = std::filesystem::path(options.model).parent_path();
  for (const std::string& file : session.external_files())
    refuse_replacing(*path, folder / file, "the model's weights");
  return session;
}

ReportOptions report_options(const Options& options, const std::vector<NamedTensor>& inputs) {
  std::vector<std::string> shapes;
  for (const NamedTensor& input : inputs)
    shapes.push_back(cat(input.name, ' ', input.tensor.shape()));
  return {.title = std::filesystem::path(options.model).filename(),
          .notes = {cat("Precision ", options.precision, shapes.empty() ? "" : ", with ",
                        options.inputs.empty() && !shapes.empty() ? "random " : "",
                        join(shapes, ", "))},
          .peak = options.peak_gflops * 1e9,
          .bandwidth = options.bandwidth * 1e9};
}

Json describe_profile(const Plan& plan, const DeviceRates& rates) {
  Json steps = Json::array();
  for (const Floor& floor : find_floors(plan, rates)) {
    const Plan::Step& step = plan.steps[steps.size()];
    steps.push_back(describe(step));
    steps.back().update({{"launches", step.launches},
                         {"time_us", step.seconds * 1e6},
                         {"floor_us", floor.seconds * 1e6},
                         {"bound", floor.by_arithmetic ? "arithmetic" : "memory"}});
  }
  Json cached = Json::array();
  for (const auto& [size, bytes] : rates.cached) {
    cached.push_back({{"bytes", size}, {"bandwidth_gbs", bytes / 1e9}});
  }
  return {{"peak_gflops", rates.flops / 1e9},
          {"narrow_peak_gflops", rates.narrow_flops / 1e9},
          {"bf16_peak_gflops", rates.bf16_flops / 1e9},
          {"int8_peak_gflops", rates.int8_flops / 1e9},
          {"bandwidth_gbs", rates.bytes / 1e9},
          {"cached", cached},
          {"steps", steps}};
}

/// Times the steps for about half a second. A model that refuses random inputs, or that needs a
/// host operator, still gets a page of its `plan`, which says why it has no times.
void write_page(Session& session, Plan plan, const Options& options, Json& report) {
  constexpr double kMilliseconds = 500;
  ReportOptions page = report_options(options, {});
  try {
    const std::vector<NamedTensor> inputs = make_inputs(session, options);
    const std::vector<Feed> feeds = feeds_of(inputs);
    page = report_options(options, inputs);
    session.run(feeds, options.values);
    const Stopwatch one;
    session.run(feeds, options.values);
    const double runs = std::clamp<double>(kMilliseconds / one.milliseconds(), 3, kMostProfiled);
    plan = session.profile(feeds, static_cast<int>(runs), options.values);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::argument && error.kind() != ErrorKind::unsupported) throw;
    report["untimed"] = error.what();
    page.notes.push_back(cat("It has no times, since the model did not run: ", error.what()));
  }
  write_html(plan, options.html.value(), page);
  report["saved"] = options.html.value();
}

/// Sizes alone give the plan of most models. Others need feeds, for their ranks, their values or
/// their later stages. One that refuses random feeds shows its first stage.
Plan plan_of(Session& session, const Options& options, Json& report) {
  std::optional<Plan> start;
  if (options.inputs.empty() && options.shapes.empty()) {
    const std::map<std::string, std::int64_t> sizes = choose_sizes(session, options);
    report["sizes"] = sizes;
    start = session.plan(sizes, options.values);
    if (start->steps.empty() || start->steps.back().label != "later stages") return *start;
  }
  const std::vector<NamedTensor> inputs = make_inputs(session, options);
  try {
    Plan plan = session.profile(feeds_of(inputs), 1, options.values);
    report["feeds"] = describe(inputs);
    return plan;
  } catch (const Error& error) {
    if (!start || error.kind() != ErrorKind::argument) throw;
    return *start;
  }
}

Json describe_file(const std::string& path) {
  const CompiledFile file(path);
  Json members = Json::array();
  for (const std::string& name : file.names()) {
    members.push_back({{"name", name}, {"bytes", file.read(name).size()}});
  }
  return {{"file", path}, {"members", members}};
}

}  // namespace

Json run(const Options& options) {
  const Stopwatch starting;
  Session session =
      open_session(options, options.output.empty() ? std::nullopt : std::optional(options.output));
  const std::vector<NamedTensor> inputs = make_inputs(session, options);
  const std::vector<Feed> feeds = feeds_of(inputs);
  const std::vector<Tensor> results = session.run(feeds, options.values);
  const double first_ms = starting.milliseconds();

  std::vector<NamedTensor> outputs;
  for (const Tensor& result : results) {
    const std::size_t i = outputs.size();
    outputs.push_back(
        {options.values.empty() ? session.outputs()[i].name : options.values[i], result});
  }
  Json report = start_report(session, options);
  if (options.inputs.empty()) report["seed"] = options.seed;
  report.update({{"inputs", describe(inputs)},
                 {"outputs", describe(outputs)},
                 {"first_result_ms", first_ms}});
  for (std::size_t i = 0; i < results.size(); ++i) {
    report["outputs"][i].update(
        {{"count", results[i].count()}, {"first", first_elements(results[i])}});
  }
  if (!options.output.empty()) {
    write_arrays(options.output, outputs);
    report["saved"] = options.output;
  }
  return report;
}

Json bench(const Options& options) {
  const Stopwatch starting;
  Session session = open_session(options, options.trace);
  std::vector<NamedTensor> inputs = make_inputs(session, options);
  const std::vector<Feed> host_feeds = feeds_of(inputs);
  session.run(host_feeds, options.values);

  Json report = start_report(session, options);
  report.update({{"inputs", describe(inputs)}, {"first_result_ms", starting.milliseconds()}});
  std::vector<NamedTensor> resident = inputs;
  for (NamedTensor& input : resident) input.tensor = input.tensor.to(session.device());
  const std::vector<Feed> feeds = feeds_of(resident);
  report.update(time_runs(session, feeds, options));
  if (session.device() != "cpu") report["from_host"] = time_runs(session, host_feeds, options);
  if (!options.profile && !options.trace) return report;

  const int runs = std::min(report["runs"].get<int>(), kMostProfiled);
  const Plan plan = session.profile(feeds, runs, options.values);
  ReportOptions shown = report_options(options, inputs);
  if (options.profile) report["profile"] = describe_profile(plan, rates_for(plan, shown));
  if (options.trace) {
    const auto median_us = std::llround(report["median_ms"].get<double>() * 1e3);
    shown.notes.push_back(cat("A whole call, with no step timed, takes ", median_us, " us"));
    write_trace(plan, *options.trace, shown);
    report["saved"] = *options.trace;
  }
  return report;
}

Json inspect(const Options& options) {
  Session session = open_session(options, options.html);
  Json report = start_report(session, options);
  report.update({{"inputs", describe(session.inputs())}, {"outputs", describe(session.outputs())}});
  const Plan plan = plan_of(session, options, report);
  report.update({{"weight_bytes", plan.weight_bytes},
                 {"arena_bytes", plan.arena_bytes},
                 {"most_alive_bytes", plan.most_alive_bytes},
                 {"kernel_count", plan.sources.size()},
                 {"steps", Json::array()},
                 {"choices", Json::array()}});
  for (const Plan::Step& step : plan.steps) report["steps"].push_back(describe(step));
  for (const auto& [work, chosen, replaced, gain] : plan.choices) {
    report["choices"].push_back(
        {{"work", work}, {"chosen", chosen}, {"replaced", replaced}, {"gain", gain}});
  }
  if (options.arena || options.json) {
    report["values"] = Json::array();
    for (const Plan::Value& value : plan.values) report["values"].push_back(describe(value));
  }
  if (options.kernel >= std::ssize(plan.sources)) {
    fail(ErrorKind::argument, "there is no kernel ", options.kernel, ": the model has ",
         plan.sources.size(), ", numbered from 0");
  }
  for (int i = 0; i < std::ssize(plan.sources); ++i) {
    if (options.kernel == i || (options.source && options.kernel < 0)) {
      report["sources"].push_back({{"kernel", i}, {"source", plan.sources[i]}});
    }
  }
  if (options.html) write_page(session, plan, options, report);
  return report;
}

Json compile(const Options& options) {
  BuildOptions build{.devices = options.devices,
                     .workloads = workloads_of(options),
                     .precision = parse_precision(options.precision),
                     .progress = progress_for(options),
                     .tune = options.tune};
  if (!options.threads.empty()) build.threads = options.threads;
  std::ranges::transform(options.host_operators, std::back_inserter(build.host_operators),
                         placeholder);
  check_destination(options.output, options);
  compile_model(options.model, options.output, build);
  return describe_file(options.output);
}

Json list_members(const Options& options) { return describe_file(options.model); }

Json extract(const Options& options) {
  const CompiledFile file(options.model);
  const std::string_view content = formats::as_text(file.read(options.member));
  const std::string path = options.output.empty()
                               ? std::filesystem::path(options.member).filename().string()
                               : options.output;
  check_destination(path, options);
  formats::write_atomically(path, {&content, 1});
  return {{"name", options.member}, {"bytes", content.size()}, {"saved", path}};
}

Json list_devices(const Options& /*options*/) {
  Json list = Json::array();
  for (const DeviceInfo& device : devices()) {
    list.push_back({{"name", device.name},
                    {"available", device.available},
                    {"description", device.description},
                    {"architecture", device.architecture},
                    {"cores", device.cores},
                    {"software", device.software}});
  }
  return {{"devices", list}, {"auto", resolve_device("auto")}};
}

}  // namespace treadle::cli
