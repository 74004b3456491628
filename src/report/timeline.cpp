#include "report/timeline.h"

#include <algorithm>
#include <cmath>

#include "api/plan_flow.h"
#include "base/text.h"
#include "device/registry.h"

namespace treadle::report {
namespace {

std::string in_billions(double rate) { return cat(std::round(rate / 1e8) / 10); }

std::string explain_floors(const Plan& plan, const DeviceRates& rates) {
  std::string text =
      cat("A floor is a step's arithmetic at ", in_billions(rates.flops), " GFLOP/s");
  for (const auto& [type, rate] : {std::pair{DType::f16, rates.narrow_flops},
                                   {DType::bf16, rates.bf16_flops},
                                   {DType::i8, rates.int8_flops}}) {
    if (std::ranges::count(plan.steps, type, &Plan::Step::arithmetic) == 0) continue;
    text += cat(" (", in_billions(rate), " for ", type, ')');
  }
  text += cat(", or its bytes at ", in_billions(rates.bytes), " GB/s");
  if (!rates.cached.empty()) {
    text += cat(" (up to ", in_billions(rates.cached.front().bytes), " where they fit a cache)");
  }
  return text + ", whichever takes longer. It counts the work of the step as it was compiled.";
}

std::vector<std::string> explain(const Plan& plan, const DeviceRates& rates) {
  std::vector<std::string> method{
      cat("Each time is a step's median over ", plan.runs, plan.runs == 1 ? " run" : " runs",
          ". They lie end to end, without what the host does between them.")};
  if (plan.device != kHost) {
    method.emplace_back(
        "The GPU timed its kernels one by one, which adds some microseconds to each. In an "
        "ordinary run they may overlap.");
  }
  if (std::ranges::any_of(plan.steps, [](const Plan::Step& step) { return step.launches > 1; })) {
    method.emplace_back(
        "A step in a loop appears once, with the sum over its launches. Of a long loop, the last "
        "trips are timed and stand for all.");
  }
  method.push_back(explain_floors(plan, rates));
  return method;
}

void count_alive(const Plan& plan, std::vector<Span>& spans) {
  std::vector<std::int64_t> changes(spans.size() + 1);
  for (const Plan::Value& value : plan.values) {
    changes[value.first_step] += value.bytes;
    changes[value.last_step + 1] -= value.bytes;
  }
  std::int64_t alive = 0;
  for (std::size_t i = 0; i < spans.size(); ++i) spans[i].alive_bytes = alive += changes[i];
}

}  // namespace

Timeline::Timeline(const Plan& plan, const ReportOptions& options) : spans(plan.steps.size()) {
  count_alive(plan, spans);
  for (int node = 0; node < std::ssize(plan.nodes); ++node) {
    if (plan.nodes[node].fate == Plan::Node::Fate::constant) continue;
    for (const int step : plan.nodes[node].steps) spans[step].nodes.push_back(node);
  }
  if (plan.runs == 0) return;

  const DeviceRates rates = rates_for(plan, options);
  const std::vector<Floor> floors = find_floors(plan, rates);
  const StepTree tree(plan);
  for (int step = 0; step < std::ssize(spans); ++step) {
    const auto add_to = [&](Span& span) {
      span.duration += std::llround(plan.steps[step].seconds * 1e9);
      span.floor.seconds += floors[step].seconds;
    };
    spans[step].start = whole.duration;
    spans[step].floor.by_arithmetic = floors[step].by_arithmetic;
    for (int outer = step; outer >= 0; outer = tree.parent(outer)) add_to(spans[outer]);
    add_to(whole);
  }
  method = explain(plan, rates);
}

const char* name_of(Plan::Step::Kind kind) {
  constexpr std::array kNames{"kernel", "library", "host", "loop", "branch", "stage"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace treadle::report
