#include "api/stages.h"

#include <algorithm>
#include <mutex>

#include "api/plan_stages.h"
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

Plan Stages::describe(const Visits& visits) const { return describe_stages(main_, visits); }

Plan Stages::describe() {
  std::unique_lock lock(mutex_);
  const Visits latest = latest_;
  lock.unlock();
  return describe(latest);
}

}  // namespace treadle
