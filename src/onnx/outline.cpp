#include "onnx/outline.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

using StepKind = HostStep::Kind;

/// A program serves one pattern of empty and full parts, and this many parts have too many.
constexpr int kManyParts = 8;

std::optional<StepKind> host_kind(const Statement& statement) {
  static const std::map<std::string_view, StepKind> kinds{
      {"If", StepKind::branch},
      {"Loop", StepKind::loop},
      {"Scan", StepKind::scan},
      {"Identity", StepKind::identity},
      {"SequenceInsert", StepKind::insert},
      {"SequenceErase", StepKind::erase},
      {"SequenceAt", StepKind::item},
      {"SequenceLength", StepKind::length},
      {"ConcatFromSequence", StepKind::join_sequence},
      {"Concat", StepKind::join}};
  if (statement.function != nullptr) return StepKind::call;
  const auto found = kinds.find(statement.type);
  if (found == kinds.end() || statement.builtin != find_operator(statement.type)) return {};
  return found->second;
}

/// Whether constant operands give it the same results in each stage, and it needs no stage itself.
bool can_repeat(const Statement& statement) {
  const std::string_view type = statement.type;
  const auto is_body = [](const auto& attribute) {
    return std::holds_alternative<std::shared_ptr<Body>>(attribute.second);
  };
  return statement.builtin != nullptr && statement.builtin == find_operator(type) &&
         !statement.builtin->rest && std::ranges::none_of(statement.attributes, is_body) &&
         !type.starts_with("Random") && type != "Bernoulli" && type != "Multinomial" &&
         type != "Dropout";
}

std::vector<HostStep::Course> courses(const Call& call, std::int64_t count, std::string_view side) {
  std::vector<HostStep::Course> all(std::max<std::int64_t>(count, 0));
  const Ints axes = call.integers(cat("scan_", side, "_axes"));
  const Ints directions = call.integers(cat("scan_", side, "_directions"));
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i] = {i < axes.size() ? axes[i] : 0, i < directions.size() && directions[i] != 0};
  }
  return all;
}

}  // namespace

/// The scopes of one import, from the main graph's inwards.
struct Outline::Opening {
  Importer& importer;
  const Load& load;
  std::deque<Scope> scopes = {};
  std::deque<Call> calls = {};
  Values no_inputs = {};
};

Outline::Outline(const Model& model, std::vector<std::string> inputs,
                 std::vector<std::string> outputs)
    : model_(&model),
      body_(&model.document().main),
      slot_count_(std::make_shared<int>()),
      input_names_(std::move(inputs)),
      output_names_(std::move(outputs)) {
  arrange();
}

Outline::Outline(const Outline& outer, const Body& body, const Statement* call)
    : model_(outer.model_),
      body_(&body),
      outer_(&outer),
      call_(call),
      depth_(outer.depth_ + 1),
      slot_count_(outer.slot_count_),
      // A function's parameters are other names for its arguments.
      input_names_(call != nullptr ? std::vector<std::string>() : body.inputs),
      output_names_(body.outputs) {
  check_depth(depth_);
  arrange();
}

void Outline::arrange() {
  first_slot_ = *slot_count_;
  const auto add_slot = [&](int position) {
    defined_at_.push_back(position);
    last_uses_.push_back(std::max(position, 0));
    return (*slot_count_)++;
  };
  const auto use = [&](std::string_view name, bool by_host) {
    if (by_host && !name.empty() && is_constant(name) && !copies_.contains(name)) {
      copies_[name] = add_slot(size());
    }
    for (const auto* slots : {&slots_, &copies_}) {
      const auto found = slots->find(name);
      if (found != slots->end()) last_uses_[found->second - first_slot_] = size();
    }
  };
  const auto is_known = [&](const std::string& name) { return is_constant(name); };

  for (const std::string& name : input_names_) inputs_.push_back(slots_[name] = add_slot(-1));
  for (const Statement* statement : needed_for(*body_, output_names_)) {
    if (can_repeat(*statement) && std::ranges::all_of(statement->reads, is_known)) {
      for (const std::string& name : statement->outputs) constants_[name] = statement;
      continue;
    }
    const bool by_host = host_kind(*statement).value_or(StepKind::call) != StepKind::call;
    for (const std::string& name : statement->inputs) use(name, by_host);
    for (const std::string& name : statement->reads) use(name, /*by_host=*/false);
    for (const std::string& name : statement->outputs) {
      if (!name.empty()) slots_[name] = add_slot(size());
    }
    steps_.push_back(statement);
  }
  for (const std::string& name : output_names_) {
    use(name, /*by_host=*/true);
    outputs_.push_back(slot_of(name));
  }
}

const std::string* Outline::argument_for(std::string_view name) const {
  static const std::string omitted;
  const auto parameter = std::ranges::find(body_->inputs, name);
  if (call_ == nullptr || parameter == body_->inputs.end()) return nullptr;
  const std::size_t number = parameter - body_->inputs.begin();
  return number < call_->inputs.size() ? &call_->inputs[number] : &omitted;
}

int Outline::home_of(std::string_view name) const {
  if (name.empty()) return kNoSlot;
  if (const auto own = slots_.find(name); own != slots_.end()) return own->second;
  if (outer_ == nullptr || constants_.contains(name) || body_->initializers.contains(name)) {
    return kNoSlot;
  }
  const std::string* argument = argument_for(name);
  return outer_->home_of(argument != nullptr ? *argument : name);
}

int Outline::slot_of(std::string_view name) const {
  const auto copy = copies_.find(name);
  return copy != copies_.end() ? copy->second : home_of(name);
}

std::vector<int> Outline::last_used(int begin, int end) const {
  std::set<int> found;
  for (const Statement* statement : std::span(steps_).subspan(begin, end - begin)) {
    for (const auto* names : {&statement->reads, &statement->outputs}) {
      for (const std::string& name : *names) {
        const int own = slot_of(name) - first_slot_;
        if (own >= 0 && own < std::ssize(last_uses_) && last_uses_[own] < end) {
          found.insert(first_slot_ + own);
        }
      }
    }
  }
  return {found.begin(), found.end()};
}

Scope& Outline::open(Opening& opening) const {
  Scope* around = outer_ != nullptr ? &outer_->open(opening) : nullptr;
  Scope& scope = opening.scopes.emplace_back(Scope{.body = body_, .depth = depth_});
  if (call_ != nullptr) {
    scope.caller =
        &opening.calls.emplace_back(opening.importer, *around, *call_, opening.no_inputs);
  } else if (around != nullptr) {
    scope.outer = around;
    scope.caller = around->caller;
  }
  scope.supply = [this, &opening, &scope, around](const std::string& name) -> std::optional<Value> {
    Importer& importer = opening.importer;
    if (const auto own = slots_.find(name); own != slots_.end()) {
      return opening.load(own->second, name);
    }
    if (constants_.contains(name)) return evaluate(importer, scope, name);
    if (const std::string* argument = argument_for(name)) return importer.find(*around, *argument);
    if (outer_ != nullptr || !body_->initializers.contains(name)) return std::nullopt;
    return importer.weight(model_->document().main, name, model_->packed_weight(name));
  };
  return scope;
}

Value Outline::evaluate(Importer& importer, Scope& scope, const std::string& name) const {
  std::set<const Statement*> missing;  // In the body's order.
  for (std::vector<std::string_view> pending{name}; !pending.empty();) {
    const auto found = constants_.find(pending.back());
    pending.pop_back();
    if (found == constants_.end() || scope.values.contains(found->first)) continue;
    const Statement* statement = found->second;
    if (missing.insert(statement).second) {
      pending.insert(pending.end(), statement->reads.begin(), statement->reads.end());
    }
  }
  for (const Statement* statement : missing) importer.execute(*statement, scope);
  return scope.values.at(name);
}

void Outline::store_constants(Importer& importer, Scope& scope, std::span<const std::string> names,
                              Stores& stores) const {
  for (const std::string& name : names) {
    if (const auto copy = copies_.find(name); copy != copies_.end()) {
      stores.emplace_back(copy->second, importer.find(scope, name));
    }
  }
}

bool Outline::suits_host(const Statement& statement, int begin,
                         const std::function<bool(int)>& is_sequence) const {
  const auto is_earlier = [&](const std::string& name) {
    const int slot = home_of(name);
    return slot != kNoSlot && (slot < first_slot_ || defined_at_[slot - first_slot_] < begin);
  };
  const std::optional<StepKind> kind = host_kind(statement);
  if (!kind || *kind < StepKind::identity || statement.inputs.empty()) return false;
  if (kind == StepKind::join)
    return std::ranges::count_if(statement.inputs, is_earlier) >= kManyParts;
  return is_earlier(statement.inputs[0]) && is_sequence(home_of(statement.inputs[0]));
}

Outline::Stores Outline::import(Importer& importer, const Load& load,
                                const std::function<bool(int)>& is_sequence, int& position,
                                int end) const {
  Opening opening{importer, load};
  Scope& scope = open(opening);
  Stores stores;
  for (const int begin = position; position < end; ++position) {
    const Statement& statement = *steps_[position];
    if (suits_host(statement, begin, is_sequence)) throw NeedsData("the host has a step to take");
    importer.execute(statement, scope);
    for (const std::string& name : statement.outputs) {
      if (name.empty() || last_uses_[slots_.at(name) - first_slot_] < end) continue;
      stores.emplace_back(slots_.at(name), scope.values.at(name));
    }
  }
  if (end == size()) store_constants(importer, scope, output_names_, stores);
  return stores;
}

std::optional<HostStep> Outline::for_host(Importer& importer, const Load& load, int position,
                                          Stores& stores) const {
  const Statement& statement = *steps_.at(position);
  const std::optional<StepKind> kind = host_kind(statement);
  if (!kind) return std::nullopt;
  Opening opening{importer, load};
  Scope& scope = open(opening);
  const Call call(importer, scope, statement, opening.no_inputs);

  HostStep step{*kind, to_string(statement), statement.outputs[0]};
  for (const std::string& name : statement.outputs) step.results.push_back(slot_of(name));
  const auto enter = [&](const Body& body) {
    step.bodies.emplace_back(
        new Outline(*this, body, kind == StepKind::call ? &statement : nullptr));
  };
  if (kind == StepKind::call) {
    enter(statement.function->body);
    return step;
  }
  for (const std::string& name : statement.inputs) step.operands.push_back(slot_of(name));
  store_constants(importer, scope, statement.inputs, stores);
  if (kind == StepKind::branch) {
    for (const char* arm : {"else_branch", "then_branch"})
      enter(*call.get<std::shared_ptr<Body>>(arm));
  } else if (kind == StepKind::loop || kind == StepKind::scan) {
    enter(*call.get<std::shared_ptr<Body>>("body"));
    const std::int64_t sources = kind == StepKind::scan ? call.integer("num_scan_inputs") : 0;
    // A loop's condition is among its body's results, and its trip count is not.
    const std::int64_t carries = kind == StepKind::scan
                                     ? std::ssize(step.operands) - sources
                                     : std::max<std::int64_t>(std::ssize(step.operands) - 1, 1);
    step.sources = courses(call, sources, "input");
    step.stacks = courses(call, std::ssize(step.bodies[0]->outputs()) - carries, "output");
  } else if (kind == StepKind::join || kind == StepKind::join_sequence) {
    step.axis = call.integer("axis");
    step.new_axis = call.flag("new_axis");
  }
  return step;
}

}  // namespace treadle::onnx
