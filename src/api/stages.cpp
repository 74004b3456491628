#include "api/stages.h"

#include <algorithm>
#include <mutex>

#include "api/worker.h"
#include "base/error.h"

namespace treadle {
namespace {

/// A position keeps this many stages.
constexpr std::size_t kMostStages = 64;

std::vector<std::string> port_names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

/// Joins the plans of stages, each under a step that says what the host does before it.
class Describer {
 public:
  explicit Describer(const Visits& visits) : visits_(visits) {}

  void add(const onnx::Outline& outline, int depth) {
    for (int position = 0; position < outline.size();) {
      const auto found = visits_.find({&outline, position});
      if (found == visits_.end()) {
        return add_step("later stages", depth, "not compiled yet", "no run has come this far");
      }
      const Stage& stage = *found->second.stage;
      if (stage.executable) add_program(found->second, depth);
      if (stage.host) {
        add_step(stage.host->description, depth, "directed by the host",
                 stage.host->bodies.empty() ? "the number or the sizes of its tensors vary"
                                            : "shapes in it depend on the data or on the trip");
        for (const auto& body : stage.host->bodies) add(*body, depth + 1);
      }
      position = stage.end;
    }
  }

  Plan plan;

 private:
  void add_step(std::string label, int depth, std::string form, std::string reason) {
    plan.steps.push_back({.label = std::move(label),
                          .kernel = -1,
                          .depth = depth,
                          .form = std::move(form),
                          .reason = std::move(reason)});
  }

  void add_program(const Visit& visit, int depth) {
    std::vector<std::string> read;
    for (const Stage::Use& use : visit.stage->uses) {
      const auto is_read = [](const Stage::Pattern& item) { return item.elements.has_value(); };
      if (std::ranges::any_of(use.items, is_read)) read.push_back(use.name);
    }
    add_step(cat("stage ", ++stages_), depth, "one program",
             read.empty() ? "" : "the host first reads " + quote_all(read));

    Plan part = describe(*visit.stage->executable, visit.sizes);
    const auto first = static_cast<int>(plan.steps.size());
    for (std::size_t i = 0; i < part.steps.size(); ++i) {
      Plan::Step& step = plan.steps.emplace_back(std::move(part.steps[i]));
      step.depth += depth + 1;
      if (step.kernel >= 0) step.kernel += static_cast<int>(plan.sources.size());
      if (visit.times.empty()) continue;
      step.seconds = visit.times[i].seconds;
      step.launches = visit.times[i].launches;
    }
    for (Plan::Value& value : part.values) {
      value.first_step += first;
      value.last_step += first;
      plan.values.push_back(std::move(value));
    }
    std::ranges::move(part.sources, std::back_inserter(plan.sources));
    plan.arena_bytes = std::max(plan.arena_bytes, part.arena_bytes);
    plan.most_alive_bytes = std::max(plan.most_alive_bytes, part.most_alive_bytes);
    plan.weight_bytes += part.weight_bytes;
  }

  const Visits& visits_;
  int stages_ = 0;
};

}  // namespace

Stages::Stages(const StageBuilder& build, std::vector<std::string> outputs)
    : build_(build),
      device_(*build.setup->device.device),
      main_(*build.model, port_names(build.setup->signature.inputs()), std::move(outputs)) {}

std::shared_ptr<const Stage> Stages::get(Position position, Slots& slots, Bindings& sizes) {
  if (auto found = find(position, slots, sizes)) return found;
  const std::scoped_lock lock(compiling_);
  if (auto found = find(position, slots, sizes)) return found;

  // It works on a copy, so that neither a fork nor a failure can find its memory half written.
  const auto known = compilers_.find(position);
  StageCompiler compiler = known != compilers_.end()
                               ? known->second
                               : StageCompiler(build_, *position.first, position.second);
  std::shared_ptr<const Stage> stage = compiler.compile(slots);
  ensure(stage->serves(slots, device_, sizes), "a stage refuses its own example");
  // A host step serves all values, so none is ever dropped, and its outlines stay.
  const std::shared_ptr<const List> old = list(position);
  List stages = old ? *old : List();
  if (stages.size() == kMostStages) stages.erase(stages.begin());
  stages.push_back(stage);
  const std::scoped_lock list_lock(mutex_);
  compilers_.insert_or_assign(position, std::move(compiler));
  lists_[position] = std::make_shared<const List>(std::move(stages));
  latest_[position] = {stage, sizes};
  return stage;
}

std::shared_ptr<const Stages::List> Stages::list(Position position) {
  const std::scoped_lock lock(mutex_);
  const auto found = lists_.find(position);
  return found != lists_.end() ? found->second : nullptr;
}

std::shared_ptr<const Stage> Stages::find(Position position, Slots& slots, Bindings& sizes) {
  if (const std::shared_ptr<const List> stages = list(position)) {
    for (const auto& stage : *stages) {
      if (stage->serves(slots, device_, sizes)) return stage;
    }
  }
  return nullptr;
}

void Stages::prepare(std::vector<Held> inputs) {
  Slots slots(main_.end_slot());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    slots[main_.inputs()[i]] = datum_of(std::move(inputs[i]));
  }
  try {
    Visit first;
    first.stage = get({&main_, 0}, slots, first.sizes);
    note({&main_, 0}, std::move(first));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::argument) throw;
  }
}

void Stages::note(Position position, Visit visit) {
  const std::scoped_lock lock(mutex_);
  latest_[position] = std::move(visit);
}

Plan Stages::describe(const Visits& visits) const {
  Describer describer(visits);
  describer.add(main_, 0);
  return std::move(describer.plan);
}

Plan Stages::describe() {
  std::unique_lock lock(mutex_);
  const Visits latest = latest_;
  lock.unlock();
  return describe(latest);
}

}  // namespace treadle
