#include "array/trace.h"

#include <atomic>
#include <map>
#include <unordered_set>
#include <utility>

#include "array/eager.h"
#include "base/error.h"
#include "graph/subgraphs.h"
#include "ops/rules.h"

namespace treadle::array {
namespace {

/// Each level takes a few frames of the stack, here and in every pass over the graph.
constexpr int kMostNested = 200;

thread_local Trace* innermost = nullptr;  // NOLINT(*-non-const-global-variables)

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

}  // namespace

Trace::Trace(std::string_view name, Captures captures, Bindings example)
    : name_(name),
      captures_(captures),
      serial_(next_serial()),
      outer_(innermost),
      example_(outer_ ? outer_->example_ : std::move(example)) {
  int depth = 0;
  for (const Trace* trace = outer_; trace != nullptr; trace = trace->outer_) ++depth;
  if (depth == kMostNested) {
    fail(ErrorKind::unsupported, "transforms and loops nest more than ", kMostNested,
         " deep. Both branches of a cond are traced, so it cannot end a recursion");
  }
  graph_ = std::make_shared<Graph>(outer_ ? outer_->graph_->shared_guards()
                                          : std::make_shared<Guards>(example_));
  if (outer_ != nullptr) place = outer_->place;
  innermost = this;
}

Trace::~Trace() { innermost = outer_; }

Trace* Trace::current() { return innermost; }

Trace& Trace::owner(const Array& x) {
  const Tracer& tracer = *content_if<Tracer>(x);
  for (Trace* trace = innermost; trace != nullptr; trace = trace->outer_) {
    if (trace->serial_ == tracer.trace) return *trace;
  }
  fail(ErrorKind::argument, "a traced array of ", x.type(), " is used outside the function or ",
       "thread that made it. Return it from that function, instead of storing it elsewhere");
}

Array Trace::argument(const ArrayType& type, std::optional<Array> source) {
  ensure(std::ssize(sources_) == arguments_++, "arguments come before captured arrays");
  sources_.push_back(std::move(source));
  return make_array(type, Tracer{serial_, graph_->add_input(graph_type(type))});
}

void Trace::alias(const Array& x) {
  captured_.try_emplace(&x.state(), x, content_if<Tracer>(argument(x.type()))->id);
}

Value Trace::value(const Array& x) {
  const Tracer* tracer = content_if<Tracer>(x);
  if (const Number* number = content_if<Number>(x)) {
    return {value(*number, x.dtype()).data, x.dtype().complex, x.is_weak()};
  }
  const ValueId id = tracer != nullptr && tracer->trace == serial_ ? tracer->id : capture(x);
  return {{*graph_, id}, x.dtype().complex, x.is_weak()};
}

Value Trace::value(const Number& number, ElementType type) {
  const Array stored = store(number, type);
  if (captures_ == Captures::inputs) return value(stored);
  return {ops::constant(*graph_, literal_of(stored)), type.complex};
}

ValueId Trace::capture(const Array& x) {
  // A user's function may write borrowed elements while it is traced, but an operation does not.
  const Array kept = captures_ == Captures::inputs ? x : x.owned();
  if (const auto known = captured_.find(&kept.state()); known != captured_.end()) {
    return known->second.second;
  }
  require_reachable(x);
  ValueId id = 0;
  if (captures_ == Captures::constants) {
    id = graph_->add(prim::Constant{literal_of(kept)});
  } else {
    id = graph_->add_input(graph_type(x.type()));
    sources_.emplace_back(kept);
  }
  captured_.try_emplace(&kept.state(), kept, id);
  return id;
}

void Trace::require_reachable(const Array& x) const {
  const Tracer* tracer = content_if<Tracer>(x);
  if (tracer == nullptr) return static_cast<void>(buffer_of(x));
  for (const Trace* trace = this; trace != nullptr; trace = trace->outer_) {
    if (trace->serial_ == tracer->trace || trace->captured_.contains(&x.state())) return;
    if (trace->captures_ == Captures::constants && trace->outer_ != nullptr) {
      fail(ErrorKind::argument, trace->name_, " uses a traced array of ", x.type(),
           " from outside, which its function does not. Pass it as an argument");
    }
  }
  owner(x);
}

Array Trace::array(const Value& value) const {
  ensure(&value.data.graph() == graph_.get(), "the value is not of the current graph");
  return make_array({value.dtype(), to_sizes(value.shape()), value.weak},
                    Tracer{serial_, value.data.id()});
}

Traced Trace::finish(const Arrays& results) {
  Traced traced{graph_};
  for (const Array& result : results) {
    graph_->add_output(value(result).data.id());
    traced.results.push_back(result.type());
  }
  for (const auto& source : std::span(sources_).subspan(arguments_)) {
    traced.captured.push_back(*source);
  }
  for (const auto& [state, kept] : captured_) {
    traced.captures_f64 = traced.captures_f64 || state->type.dtype.real == DType::f64;
  }
  return traced;
}

std::optional<Array> Trace::source_of(ValueId value) const {
  if (const auto known = evaluated_.find(value); known != evaluated_.end()) return known->second;
  const auto* input = (*graph_)[value].as<prim::Input>();
  if (input == nullptr) return std::nullopt;
  const std::optional<Array>& source = sources_[input->number];
  if (!source) {
    fail(ErrorKind::argument, "the value of a traced array is needed, as for a branch, a shape or ",
         "a NumPy function, but it depends on an argument of ", name_, ", which has no one value ",
         "while the function is traced. Branch with cond or where, loop with scan or while_loop, ",
         "or make the argument static");
  }
  return source->is_traced() ? evaluate(*source) : *source;
}

Array Trace::evaluate(const Array& x) {
  Trace& trace = owner(x);
  const Graph& graph = *trace.graph_;
  const ValueId wanted = content_if<Tracer>(x)->id;
  const auto pinned = [&](const Shape& shape) {
    for (const Dim& size : shape) graph.guards().pin(size);
  };

  std::map<ValueId, std::optional<Array>> needed;
  for (std::vector<ValueId> pending{wanted}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (needed.contains(value)) continue;
    const Node& node = graph[value];
    if (needed.emplace(value, trace.source_of(value)).first->second) continue;
    pinned(node.type.shape);
    if (const auto* size = node.as<prim::Size>()) pinned({size->value});
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }

  const auto part = std::make_shared<Graph>(graph.shared_guards());
  Traced traced{part, {}, {x.type()}};
  std::map<ValueId, ValueId> renamed;
  for (const auto& [value, source] : needed) {
    std::vector<ValueId> operands = graph[value].operands;
    if (source) {
      traced.captured.push_back(*source);
      renamed[value] = part->add_input(graph[value].type);
    } else {
      for (ValueId& operand : operands) operand = renamed.at(operand);
      renamed[value] = part->add(graph[value].primitive, std::move(operands));
    }
  }
  part->add_output(renamed.at(wanted));
  for (Size& size : traced.results[0].shape) size = size.value();
  const Untraced untraced;
  Array result = run_at_once(traced, trace.example_).front();
  // Later questions start from here, so a loop that tests each step's result does linear work.
  return trace.evaluated_.insert_or_assign(wanted, std::move(result)).first->second;
}

bool Trace::follows_arguments(const Array& x) {
  const Trace& trace = owner(x);
  const Graph& graph = *trace.graph_;
  std::unordered_set<ValueId> seen;
  for (std::vector<ValueId> pending{content_if<Tracer>(x)->id}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    const Node& node = graph[value];
    const bool passes = has_results(node.primitive) ||
                        (is_float(node.type.dtype) && !ops::is_stop_gradient(node.primitive));
    if (!passes || !seen.insert(value).second) continue;
    if (const auto* input = node.as<prim::Input>()) {
      const std::optional<Array>& source = trace.sources_[input->number];
      if (input->number < trace.arguments_) return true;
      if (source && source->is_traced() && follows_arguments(*source)) return true;
    }
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  return false;
}

Array Trace::reveal(const Array& x) {
  Array elements = evaluate(x);
  if (follows_arguments(x)) {
    fail(ErrorKind::argument, "a traced array of ", x.type(),
         " is turned into plain numbers, which ",
         "would lose its derivative. Compute with Treadle's functions instead of the host's, or ",
         "apply stop_gradient first");
  }
  return elements;
}

Untraced::Untraced() : paused_(std::exchange(innermost, nullptr)) {}

Untraced::~Untraced() { innermost = paused_; }

}  // namespace treadle::array
