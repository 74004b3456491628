#include "api/plans.h"

#include <algorithm>

#include "base/exchange.h"
#include "base/text.h"
#include "runtime/round_trip.h"

namespace treadle {
namespace {

Plan::Step::Kind kind_of_step(const Program::Step& step) {
  using enum Plan::Step::Kind;
  if (std::holds_alternative<std::monostate>(step.control)) return step.library ? library : kernel;
  if (std::holds_alternative<Program::Host>(step.control)) return host;
  return std::holds_alternative<Program::Branch>(step.control) ? branch : loop;
}

Plan::Step describe_step(const Executable& executable, int number, const ArenaPlan& arena,
                         const Bindings& sizes) {
  const Program::Step& step = executable.program.steps[number];
  Plan::Step described{.label = step.label,
                       .origins = step.origins,
                       .kernel = step.kernel,
                       .workgroups = step.workgroups.evaluate(sizes),
                       .flops = step.flops.evaluate(sizes),
                       .bytes = step.bytes.evaluate(sizes),
                       .arithmetic = step.arithmetic,
                       .form = step.form,
                       .reason = step.reason,
                       .kind = kind_of_step(step)};
  if (const auto* repeat = std::get_if<Program::Repeat>(&step.control)) {
    described.label += cat(" x", repeat->length.evaluate(sizes));
  }
  const auto* host = std::get_if<Program::Host>(&step.control);
  if (host == nullptr || exchange_of(*host->function) != nullptr) return described;
  const RoundTrip trip = plan_round_trip(executable, number, arena, sizes);
  for (const auto& transfer : trip.downloads) described.downloads.push_back(transfer.bytes);
  for (const auto& transfer : trip.uploads) described.uploads.push_back(transfer.bytes);
  const bool shared = executable.device->shares_memory();
  described.form = shared ? "on the host, in place" : "on the host, by a round trip";
  described.reason = cat("the device ", shared ? "shares its" : "has its own", " memory");
  return described;
}

/// Tells the steps `inside` a loop or a branch where they are. Inner ones come later, and so win.
void nest_steps(const Program::Step& outer, std::span<Plan::Step> inside) {
  const auto* branch = std::get_if<Program::Branch>(&outer.control);
  int arm = 0;
  for (const int steps : branch != nullptr ? branch->arms : std::vector{outer.governed()}) {
    for (Plan::Step& step : inside.first(steps)) {
      ++step.depth;
      step.arm = arm;
    }
    inside = inside.subspan(steps);
    ++arm;
  }
}

bool writes_argument(const Executable& executable, const Program::Step& step, int argument) {
  if (const auto* host = std::get_if<Program::Host>(&step.control)) return argument >= host->inputs;
  if (step.library) return argument >= 2;  // See `LibraryCall`.
  return step.kernel >= 0 && executable.kernels[step.kernel]->writes[argument];
}

/// Lists a step among the readers or the writers of its buffers, for each of which `values` has
/// one.
void note_uses(const Executable& executable, int number, std::span<Plan::Value> values) {
  const Program& program = executable.program;
  const Program::Step& step = program.steps[number];
  const Plan::Step::Kind kind = kind_of_step(step);
  // A loop or a branch reads only its predicate. It names the others to keep them alive.
  const bool governs = kind == Plan::Step::Kind::loop || kind == Plan::Step::Kind::branch;
  const auto note = [&](std::vector<int>& steps) {
    if (steps.empty() || steps.back() != number) steps.push_back(number);
  };
  for (int i = 0; i < std::ssize(step.buffers); ++i) {
    if (writes_argument(executable, step, i)) note(values[step.buffers[i]].writers);
  }
  for (const int buffer : step.buffers) {
    Plan::Value& value = values[buffer];
    if (governs && value.place != Plan::Value::Place::predicate) continue;
    if (value.writers.empty() || value.writers.back() != number) note(value.readers);
  }
}

Plan::Value::Place place_of_pool(Program::Pool pool) {
  switch (pool) {
    case Program::Pool::input: return Plan::Value::Place::input;
    case Program::Pool::output: return Plan::Value::Place::output;
    case Program::Pool::weight: return Plan::Value::Place::weight;
    case Program::Pool::status: return Plan::Value::Place::predicate;
    default: return Plan::Value::Place::arena;
  }
}

void describe_values(const Executable& executable, const ArenaPlan& arena, const Bindings& sizes,
                     Plan& plan) {
  using enum Program::Pool;
  const Program& program = executable.program;
  const std::vector<Lifetime> lifetimes = executable.lifetimes(sizes);
  std::vector<Plan::Value> values;
  std::vector<std::size_t> inputs;
  for (const Program::Buffer& buffer : program.buffers) {
    const auto [bytes, first, last] = lifetimes[values.size()];
    const std::int64_t offset = buffer.pool == scratch ? arena.offsets[values.size()] : 0;
    if (buffer.pool == input) inputs.push_back(values.size());
    values.push_back({buffer.name, buffer.dtype, evaluate(buffer.shape, sizes), offset, bytes,
                      first, last, place_of_pool(buffer.pool)});
  }
  for (int step = 0; step < std::ssize(program.steps); ++step) note_uses(executable, step, values);

  for (std::size_t i = 0; i < values.size(); ++i) {
    const Program::Buffer& buffer = program.buffers[i];
    if (buffer.donor >= 0) values[i].writers = values[inputs[buffer.donor]].writers;
    if (buffer.pool == weight) plan.weight_bytes += values[i].bytes;
    if (buffer.pool == status && !program.checks[buffer.number].predicate) continue;
    if (buffer.pool == scratch && values[i].first_step < 0) continue;
    (buffer.pool == scratch ? plan.values : plan.outside).push_back(values[i]);
  }
}

}  // namespace

Plan describe(const Executable& executable, const Bindings& sizes) {
  const std::vector<Program::Step>& steps = executable.program.steps;
  const ArenaPlan arena = executable.plan(sizes);
  Plan plan{.arena_bytes = arena.bytes, .most_alive_bytes = arena.most_alive};
  for (int number = 0; number < std::ssize(steps); ++number) {
    plan.steps.push_back(describe_step(executable, number, arena, sizes));
  }
  for (std::size_t number = 0; number < steps.size(); ++number) {
    nest_steps(steps[number], std::span(plan.steps).subspan(number + 1));
  }
  describe_values(executable, arena, sizes, plan);
  for (const auto& kernel : executable.kernels) plan.sources.push_back(kernel->source());
  plan.choices = executable.choices;
  return plan;
}

void set_medians(Plan& plan, int repeats, const std::function<StepTimes()>& measure) {
  std::vector<StepTimes> times(plan.steps.size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const StepTimes run = measure();
    for (std::size_t step = 0; step < times.size(); ++step) times[step].push_back(run[step]);
  }
  for (std::size_t step = 0; step < times.size(); ++step) {
    std::ranges::sort(times[step], {}, &StepTime::seconds);
    plan.steps[step].seconds = times[step][repeats / 2].seconds;
    plan.steps[step].launches = times[step][repeats / 2].launches;
  }
  plan.runs = repeats;
}

}  // namespace treadle
