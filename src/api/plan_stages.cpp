#include "api/plan_stages.h"

#include <algorithm>

#include "api/plans.h"
#include "base/text.h"

namespace treadle {
namespace {

Plan::Step::Kind kind_of_host_step(const onnx::HostStep& step) {
  switch (step.kind) {
    case onnx::HostStep::Kind::branch: return Plan::Step::Kind::branch;
    case onnx::HostStep::Kind::loop:
    case onnx::HostStep::Kind::scan: return Plan::Step::Kind::loop;
    case onnx::HostStep::Kind::call: return Plan::Step::Kind::stage;
    default: return Plan::Step::Kind::host;
  }
}

/// For a value whose steps come after `steps` others.
void postpone(Plan::Value& value, int steps) {
  for (int* step : {&value.first_step, &value.last_step}) *step += *step >= 0 ? steps : 0;
  for (int& step : value.readers) step += steps;
  for (int& step : value.writers) step += steps;
}

class Describer {
 public:
  explicit Describer(const Visits& visits) : visits_(visits) {}

  void add(const onnx::Outline& outline, int depth, int arm) {
    const auto add_step = [&](Plan::Step step) {
      step.kernel = -1;
      step.depth = depth;
      step.arm = arm;
      plan.steps.push_back(std::move(step));
    };
    for (int position = 0; position < outline.size();) {
      const auto found = visits_.find({&outline, position});
      if (found == visits_.end()) {
        return add_step({.label = "later stages",
                         .form = "not compiled yet",
                         .reason = "no run has come this far",
                         .kind = Plan::Step::Kind::stage});
      }
      const Stage& stage = *found->second.stage;
      if (stage.executable) {
        add_step(heading(stage));
        add_program(found->second, depth + 1);
      }
      if (const auto& host = stage.host) {
        add_step({.label = host->description,
                  .origins = {host->origin},
                  .form = "directed by the host",
                  .reason = host->bodies.empty() ? "the number or the sizes of its tensors vary"
                                                 : "shapes in it depend on the data or on the trip",
                  .kind = kind_of_host_step(*host)});
        for (int number = 0; const auto& body : host->bodies) add(*body, depth + 1, number++);
      }
      position = stage.end;
    }
  }

  Plan plan;

 private:
  Plan::Step heading(const Stage& stage) {
    std::vector<std::string> read;
    for (const Stage::Use& use : stage.uses) {
      const auto is_read = [](const Stage::Pattern& item) { return item.elements.has_value(); };
      if (std::ranges::any_of(use.items, is_read)) read.push_back(use.name);
    }
    return {.label = cat("stage ", ++stages_),
            .form = "one program",
            .reason = read.empty() ? "" : "the host first reads " + quote_all(read),
            .kind = Plan::Step::Kind::stage};
  }

  void add_program(const Visit& visit, int depth) {
    Plan part = describe(*visit.stage->executable, visit.sizes);
    for (auto* values : {&part.values, &part.outside}) {
      for (Plan::Value& value : *values) postpone(value, static_cast<int>(plan.steps.size()));
    }
    for (std::size_t i = 0; i < part.steps.size(); ++i) {
      Plan::Step& step = plan.steps.emplace_back(std::move(part.steps[i]));
      step.depth += depth;
      if (step.kernel >= 0) step.kernel += static_cast<int>(plan.sources.size());
      if (visit.times.empty()) continue;
      step.seconds = visit.times[i].seconds;
      step.launches = visit.times[i].launches;
    }
    add_outside(*visit.stage, part.outside);
    std::ranges::move(part.values, std::back_inserter(plan.values));
    std::ranges::move(part.sources, std::back_inserter(plan.sources));
    std::ranges::move(part.choices, std::back_inserter(plan.choices));
    plan.arena_bytes = std::max(plan.arena_bytes, part.arena_bytes);
    plan.most_alive_bytes = std::max(plan.most_alive_bytes, part.most_alive_bytes);
    plan.weight_bytes += part.weight_bytes;
  }

  /// A tensor that several stages take, or that one hands to another, is listed once.
  void add_outside(const Stage& stage, std::vector<Plan::Value>& values) {
    auto input = stage.inputs.begin();
    std::vector<std::size_t> outputs;
    for (Plan::Value& value : values) {
      if (value.place == Plan::Value::Place::input) {
        const auto [known, fresh] = listed_.emplace(*input++, plan.outside.size());
        if (!fresh) {
          Plan::Value& listed = plan.outside[known->second];
          listed.readers.insert(listed.readers.end(), value.readers.begin(), value.readers.end());
          listed.last_step = std::max(listed.last_step, value.last_step);
          continue;
        }
      }
      if (value.place == Plan::Value::Place::output) outputs.push_back(plan.outside.size());
      plan.outside.push_back(std::move(value));
    }
    for (const Stage::Store& store : stage.stores) {
      for (int item = 0; item < std::ssize(store.items); ++item) {
        const int* output = std::get_if<int>(&store.items[item].value);
        if (output != nullptr) listed_[{store.slot, item}] = outputs[*output];
      }
    }
  }

  const Visits& visits_;
  int stages_ = 0;
  std::map<Stage::Item, std::size_t> listed_;  ///< The places in `Plan::outside`.
};

}  // namespace

Plan describe_stages(const onnx::Outline& main, const Visits& visits) {
  Describer describer(visits);
  describer.add(main, 0, 0);
  return std::move(describer.plan);
}

}  // namespace treadle
