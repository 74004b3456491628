// A step knows the values that it computes, but passes fold, merge and drop many of the model's.
// Their nodes are placed by their neighbours: the steps nearest before and after them.

#include "api/plan_nodes.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "api/plan_flow.h"
#include "onnx/importer.h"

namespace treadle {
namespace {

using StepSet = std::set<int>;

/// Of the steps that use something as common as a mask or a size, so many are listed.
constexpr std::size_t kMostNeighbours = 64;

void add_neighbours(StepSet& to, const StepSet& more) {
  for (auto next = more.begin(); next != more.end() && to.size() < kMostNeighbours; ++next) {
    to.insert(*next);
  }
}

StepSet common_steps(const StepSet& a, const StepSet& b) {
  StepSet both;
  std::ranges::set_intersection(a, b, std::inserter(both, both.end()));
  return both;
}

class NodeTracer {
 public:
  NodeTracer(const Plan& plan, const onnx::Model& model)
      : sources_(plan.steps.size()), users_(plan.steps.size()) {
    for (int step = 0; step < std::ssize(plan.steps); ++step) {
      for (const std::string& name : plan.steps[step].origins) computing_[name].insert(step);
    }
    for (const Flow& flow : find_flows(plan)) {
      sources_[flow.to].insert(flow.from);
      users_[flow.from].insert(flow.to);
    }
    for (const Port& port : model.inputs()) varying_.insert(port.name);
    for (const Plan::Value& value : plan.outside) {
      if (value.place == Plan::Value::Place::input) varying_.insert(value.name);
    }
  }

  /// The forward walk. It lists the nodes, and gives the steps that are known to compute any.
  StepSet list(const onnx::Body& body, std::span<const std::string> outputs) {
    const std::vector<const onnx::Statement*> in_order = onnx::needed_for(body, outputs);
    const std::unordered_set needed(in_order.begin(), in_order.end());
    StepSet all;
    for (const onnx::Statement& statement : body.statements) {
      Entry entry = enter(statement, needed.contains(&statement));
      all.insert(entry.steps.begin(), entry.steps.end());
      entries_.push_back(std::move(entry));
    }
    return all;
  }

  /// The backward walk, which places the nodes that have no steps yet.
  std::vector<Plan::Node> finish() {
    std::vector<Plan::Node> nodes;
    std::unordered_map<std::string_view, StepSet> using_value;
    for (auto& [statement, fate, steps, before, bodies] : std::views::reverse(entries_)) {
      if (fate == Fate::merged || fate == Fate::constant) {
        StepSet after;
        for (const auto& name : statement->outputs) add_neighbours(after, using_value[name]);
        steps = fate == Fate::merged ? place_between(before, after) : after;
      }
      for (const std::string& name : statement->reads) {
        if (!name.empty()) add_neighbours(using_value[name], steps);
      }
      for (const onnx::Body* body : bodies) {
        for (const std::string& name : body->outputs) add_neighbours(using_value[name], steps);
      }
      nodes.push_back({statement->name,
                       statement->type,
                       statement->inputs,
                       statement->outputs,
                       fate,
                       {steps.begin(), steps.end()}});
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

 private:
  using Fate = Plan::Node::Fate;

  struct Entry {
    const onnx::Statement* statement;
    Fate fate = Fate::unused;
    StepSet steps = {};
    StepSet before = {};  ///< The last steps behind its inputs.
    std::vector<const onnx::Body*> bodies = {};
  };

  Entry enter(const onnx::Statement& statement, bool needed) {
    Entry entry{&statement};
    StepSet inside;
    for (const auto& [name, attribute] : statement.attributes) {
      const auto* held = std::get_if<std::shared_ptr<onnx::Body>>(&attribute);
      if (held == nullptr) continue;
      const onnx::Body& body = *entry.bodies.emplace_back(held->get());
      varying_.insert(body.inputs.begin(), body.inputs.end());
      inside.merge(list(body, std::span(body.outputs).first(needed ? body.outputs.size() : 0)));
    }
    if (!needed) return entry;

    bool varies = false;
    for (const std::string& name : statement.reads) {
      if (name.empty() || !varying_.contains(name)) continue;
      varies = statement.type != "Shape" && statement.type != "Size";
      add_neighbours(entry.before, giving_[name]);
    }
    for (const std::string& name : statement.outputs) {
      if (!name.empty()) entry.steps.insert(computing_[name].begin(), computing_[name].end());
    }
    if (entry.steps.empty()) entry.steps = std::move(inside);
    entry.fate = !entry.steps.empty() ? Fate::computed : varies ? Fate::merged : Fate::constant;
    if (!varies && !statement.reads.empty()) return entry;
    for (const std::string& name : statement.outputs) {
      if (entry.fate != Fate::constant) varying_.insert(name);
      giving_[name] = entry.steps.empty() ? entry.before : StepSet{*entry.steps.rbegin()};
    }
    return entry;
  }

  StepSet place_between(const StepSet& before, const StepSet& after) const {
    if (after.empty()) return before;
    if (StepSet fused = common_steps(before, after); !fused.empty()) return fused;
    StepSet next;
    StepSet previous;
    for (const int step : before) next.insert(users_[step].begin(), users_[step].end());
    for (const int step : after) previous.insert(sources_[step].begin(), sources_[step].end());
    // Where the two do not meet, a step between them does this work along with another node's.
    const StepSet between = common_steps(next, previous);
    return between.empty() || !common_steps(next, after).empty() ? after : between;
  }

  std::vector<StepSet> sources_;  ///< By step: those whose results it takes.
  std::vector<StepSet> users_;
  std::unordered_map<std::string_view, StepSet> computing_;  ///< By value.
  std::unordered_map<std::string_view, StepSet> giving_;
  std::unordered_set<std::string_view> varying_;  ///< The values that follow from inputs' elements.
  std::vector<Entry> entries_;
};

}  // namespace

std::vector<Plan::Node> trace_nodes(const Plan& plan, const onnx::Model& model,
                                    std::span<const std::string> outputs) {
  NodeTracer tracer(plan, model);
  tracer.list(model.document().main, outputs);
  return tracer.finish();
}

}  // namespace treadle
