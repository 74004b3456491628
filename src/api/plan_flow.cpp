#include "api/plan_flow.h"

#include <algorithm>
#include <ranges>

namespace treadle {
namespace {

class FlowFinder {
 public:
  explicit FlowFinder(const Plan& plan) : steps_(plan.steps), tree_(plan) {}

  void add(const Plan::Value& value) {
    for (const int writer : value.writers) add_from_earlier(value.writers, writer);
    for (const int reader : value.readers) {
      add_from_earlier(value.writers, reader);
      add_carried(value.writers, reader);
    }
    ++value_;
  }

  std::vector<Flow> flows;

 private:
  enum class Runs : std::uint8_t { always, sometimes, never };

  /// Whether `earlier` has run when a run comes to `step`.
  Runs runs_before(int earlier, int step) const {
    Runs runs = Runs::always;
    for (int outer = tree_.parent(earlier); outer >= 0; outer = tree_.parent(earlier = outer)) {
      if (steps_[outer].kind != Plan::Step::Kind::branch) continue;
      if (!tree_.contains(outer, step)) {
        runs = Runs::sometimes;
        continue;
      }
      while (tree_.parent(step) != outer) step = tree_.parent(step);
      return steps_[step].arm == steps_[earlier].arm ? runs : Runs::never;
    }
    return runs;
  }

  void add_from_earlier(const std::vector<int>& writers, int step) {
    const std::span earlier(writers.begin(), std::ranges::lower_bound(writers, step));
    for (const int writer : std::views::reverse(earlier)) {
      const Runs runs = runs_before(writer, step);
      if (runs != Runs::never) flows.push_back({writer, step, value_});
      if (runs == Runs::always) return;
    }
  }

  void add_carried(const std::vector<int>& writers, int step) {
    for (int loop = step; loop >= 0; loop = tree_.parent(loop)) {
      if (steps_[loop].kind != Plan::Step::Kind::loop) continue;
      const std::span inside(std::ranges::lower_bound(writers, loop),
                             std::ranges::lower_bound(writers, tree_.end(loop)));
      if (inside.empty()) continue;
      if (inside.front() > step) flows.push_back({inside.back(), step, value_});
      return;
    }
  }

  const std::vector<Plan::Step>& steps_;
  StepTree tree_;
  int value_ = 0;
};

}  // namespace

StepTree::StepTree(const Plan& plan) : parents_(plan.steps.size()), ends_(plan.steps.size()) {
  std::vector<int> open;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    while (!open.empty() && plan.steps[open.back()].depth >= plan.steps[step].depth)
      open.pop_back();
    parents_[step] = open.empty() ? -1 : open.back();
    open.push_back(step);
    for (const int outer : open) ends_[outer] = step + 1;
  }
}

std::vector<Flow> find_flows(const Plan& plan) {
  FlowFinder finder(plan);
  for (const Plan::Value& value : plan.values) finder.add(value);
  for (const Plan::Value& value : plan.outside) finder.add(value);
  return std::move(finder.flows);
}

}  // namespace treadle
