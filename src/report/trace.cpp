// A profile in the JSON of Chrome's Trace Event Format, whose times are microseconds.

#include "base/error.h"
#include "formats/file.h"
#include "report/timeline.h"

namespace treadle {
namespace report {
namespace {

double in_microseconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; }

Json event(const char* phase, const std::string& name, std::int64_t start, Json arguments) {
  return {{"ph", phase}, {"name", name}, {"ts", in_microseconds(start)},
          {"pid", 1},    {"tid", 1},     {"args", std::move(arguments)}};
}

Json slice(const char* category, const std::string& name, const Span& span, Json arguments) {
  if (span.floor.seconds > 0) {
    arguments["floor_us"] = span.floor.seconds * 1e6;
    arguments["times_floor"] = in_microseconds(span.duration) / (span.floor.seconds * 1e6);
  }
  Json complete = event("X", name, span.start, std::move(arguments));
  complete["cat"] = category;
  complete["dur"] = in_microseconds(span.duration);
  return complete;
}

Json arguments_of(const Plan& plan, int number, const Span& span) {
  const Plan::Step& step = plan.steps[number];
  Json arguments{{"step", number}, {"origins", step.origins}};
  for (const int node : span.nodes) {
    const std::string& name = plan.nodes[node].name;
    arguments["nodes"].push_back(cat(name, name.empty() ? "(" : " (", plan.nodes[node].type, ')'));
  }
  if (!step.form.empty()) arguments["form"] = step.form;
  if (!step.reason.empty()) arguments["reason"] = step.reason;
  if (step.kernel >= 0) arguments["kernel"] = step.kernel;
  if (step.launches > 0) arguments["launches"] = step.launches;
  if (step.flops == 0 && step.bytes == 0) return arguments;
  arguments["workgroups"] = step.workgroups;
  arguments["flops"] = step.flops;
  arguments["bytes"] = step.bytes;
  arguments["bound"] = span.floor.by_arithmetic ? "arithmetic" : "memory";
  return arguments;
}

Json trace_of(const Plan& plan, const ReportOptions& options) {
  const Timeline timeline(plan, options);
  const std::string title = options.title.empty() ? "Treadle" : options.title;
  const auto alive = [](std::int64_t start, std::int64_t bytes) {
    return event("C", "arena", start, {{"live bytes", bytes}});
  };
  Json events{event("M", "process_name", 0, {{"name", cat(title, " on ", plan.device)}}),
              event("M", "thread_name", 0, {{"name", "median times, end to end"}}),
              slice("run", "run", timeline.whole,
                    {{"method", timeline.method},
                     {"notes", options.notes},
                     {"arena_bytes", plan.arena_bytes},
                     {"weight_bytes", plan.weight_bytes}})};
  for (int number = 0; number < std::ssize(plan.steps); ++number) {
    const Plan::Step& step = plan.steps[number];
    const Span& span = timeline.spans[number];
    if (span.duration == 0 && step.launches == 0) continue;  // No run came to it.
    events.push_back(slice(name_of(step.kind), step.label, span, arguments_of(plan, number, span)));
    if (step.launches > 0) events.push_back(alive(span.start, span.alive_bytes));
  }
  events.push_back(alive(timeline.whole.duration, 0));
  return {{"displayTimeUnit", "ns"}, {"traceEvents", std::move(events)}};
}

}  // namespace
}  // namespace report

void write_trace(const Plan& profile, const std::string& path, const ReportOptions& options) {
  if (profile.runs == 0) {
    fail(ErrorKind::argument, "a trace needs times, which `profile` gives and `plan` does not");
  }
  formats::check_writable(path);
  const std::string text = report::dump(report::trace_of(profile, options));
  formats::write_atomically(path, {{text, "\n"}});
}

}  // namespace treadle
