#include "onnx/importer.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "graph/subgraphs.h"
#include "onnx/narrow.h"

namespace treadle::onnx {
namespace {

/// Bounds the work of unrolling loops and inlining functions.
constexpr std::int64_t kMaxNodes = 500'000;

/// Whether `x` is an input of its graph, perhaps in another shape.
bool is_input(const Array& x) {
  ValueId value = x.id();
  while (x.graph()[value].is<prim::Reshape>()) value = x.graph()[value].operands[0];
  return x.graph()[value].is<prim::Input>();
}

}  // namespace

std::vector<const Statement*> needed_for(const Body& body, std::span<const std::string> outputs) {
  std::unordered_set<std::string_view> needed(outputs.begin(), outputs.end());
  std::vector<const Statement*> statements;
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  for (const Statement& statement : std::views::reverse(body.statements)) {
    if (std::ranges::none_of(statement.outputs, is_needed)) continue;
    needed.insert(statement.reads.begin(), statement.reads.end());
    statements.push_back(&statement);
  }
  std::ranges::reverse(statements);
  return statements;
}

void check_depth(int depth) {
  if (depth > kMaxDepth) {
    fail(ErrorKind::unsupported, "subgraphs and functions nest deeper than the limit of ",
         kMaxDepth, "; a function may be calling itself");
  }
}

Values Importer::run(Scope& scope, std::span<const std::string> outputs) {
  for (const Statement* statement : needed_for(*scope.body, outputs)) execute(*statement, scope);
  Values results;
  for (const std::string& name : outputs) results.push_back(find(scope, name));
  return results;
}

Values Importer::run(Scope scope, const Values& arguments) {
  spend(1);
  const Body& body = *scope.body;
  check_depth(scope.depth);
  if (arguments.size() > body.inputs.size()) {
    fail(ErrorKind::model, "its body takes ", body.inputs.size(), " inputs, not ",
         arguments.size());
  }
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    scope.values.emplace(body.inputs[i], i < arguments.size() ? arguments[i] : Value());
  }
  return run(scope, body.outputs);
}

Value Importer::find(Scope& scope, const std::string& name) {
  if (name.empty()) return {};
  for (Scope* place = &scope; place != nullptr; place = place->outer) {
    if (const auto found = place->values.find(name); found != place->values.end())
      return found->second;
    if (std::optional<Value> supplied = place->supply ? place->supply(name) : std::nullopt) {
      return place->values[name] = std::move(*supplied);
    }
    const auto& initializers = place->body->initializers;
    if (const auto found = initializers.find(name); found != initializers.end()) {
      return place->values[found->first] = weight(*place->body, name, found->second);
    }
  }
  fail(ErrorKind::model, "the value \"", name, "\" is not defined");
}

Value Importer::weight(const Body& body, const std::string& name, const Literal& value) {
  const std::string origin = graph_->origin();
  graph_->set_origin(name);
  Value weight = weight_of(*graph_, body, name, value);
  graph_->set_origin(origin);
  return weight;
}

void Importer::execute(const Statement& statement, Scope& scope) {
  const bool outermost = scope.depth == 0 || scope.supply;
  const std::string origin = graph_->origin();
  // The names inside a function are the same in all its calls, so they would tell less.
  if (outermost || scope.caller == nullptr) graph_->set_origin(statement.outputs[0]);
  try {
    convert(statement, scope);
  } catch (const NeedsValue&) {
    throw;
  } catch (const NeedsData&) {
    throw;
  } catch (const Error& error) {
    // The innermost node and the outermost are enough to find the place.
    const std::string_view message = error.what();
    if (!outermost && message.starts_with("in ")) throw;
    fail(error.kind(), "in ", statement, ": ", message);
  }
  graph_->set_origin(origin);
}

void Importer::convert(const Statement& statement, Scope& scope) {
  spend(1);
  Values inputs;
  for (const std::string& name : statement.inputs) inputs.push_back(find(scope, name));
  const Call call(*this, scope, statement, inputs);
  Values results =
      statement.builtin != nullptr
          ? statement.builtin->convert(call).values
          : run({.body = &statement.function->body, .caller = &call, .depth = scope.depth + 1},
                inputs);

  for (std::size_t i = 0; i < statement.outputs.size(); ++i) {
    if (statement.outputs[i].empty()) continue;
    if (i >= results.size()) fail(ErrorKind::model, "it cannot have ", i + 1, " outputs");
    if (auto* array = std::get_if<Array>(&results[i])) *array = settle(*array);
    scope.values[statement.outputs[i]] = std::move(results[i]);
  }
}

Array Importer::settle(const Array& x) {
  if (x.rank() > kMaxRank)
    fail(ErrorKind::unsupported, "its result has more than ", kMaxRank, " axes");
  const Folded* folded = peek(x);
  if (folded == nullptr || (*graph_)[x.id()].is<prim::Constant, prim::Size>()) return x;
  std::vector<Scalar> scalars;
  for (const FoldedElement& element : folded->elements) {
    if (const auto* scalar = std::get_if<Scalar>(&element)) scalars.push_back(*scalar);
  }
  if (scalars.size() != folded->elements.size()) {
    if (x.dtype() != DType::i64) return x;
    Shape sizes;
    for (const FoldedElement& element : folded->elements) sizes.push_back(to_dim(element));
    return x.rank() == 0 ? Operand(sizes[0]).in(*graph_, x.dtype())
                         : reshape(from_sizes(*graph_, sizes), x.shape());
  }
  if (scalars.size() > 1 && std::ranges::count(scalars, scalars[0]) == std::ssize(scalars)) {
    return broadcast_to(constant(*graph_, scalars[0]), x.shape());
  }
  return constant(*graph_, Literal::of(x.dtype(), folded->sizes, scalars));
}

Importer::Source Importer::source_of(const Array& x) {
  while (std::ssize(sources_) <= x.id()) {
    const Node& node = (*graph_)[static_cast<ValueId>(sources_.size())];
    Source source = has_results(node.primitive) ? Source::results : Source::sizes;
    if (node.is<prim::Input>()) source = is_flag(node.type) ? Source::flags : Source::inputs;
    for (const ValueId operand : node.operands) source = std::max(source, sources_[operand]);
    sources_.push_back(source);
  }
  return sources_[x.id()];
}

bool Importer::is_flag(const TensorType& type) const {
  return type.dtype == DType::boolean && graph_->guards().example(product(type.shape)) == 1;
}

bool Importer::is_setting(int input, bool direct) const {
  const TensorType& type = (*graph_)[graph_->inputs()[input]].type;
  const std::int64_t count = graph_->guards().example(product(type.shape));
  if (is_flag(type)) return true;
  if (options_.is_setting) return direct || (!is_float(type.dtype) && options_.is_setting(input));
  return count <= (type.rank() <= 1 ? 2 * kMaxRank : 1) &&
         (direct || !is_float(type.dtype) || !has_stages());
}

Folded Importer::force(const Array& x, std::string_view role) {
  const bool opaque = source_of(x) == Source::results;
  const std::vector<int> numbers = opaque ? std::vector<int>() : folder_.inputs_of(x.id());
  if (!opaque && numbers.empty()) {
    try {
      return folder_.force(x.id());
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported || !has_stages()) throw;
      throw NeedsData(error.what());
    }
  }
  const bool direct = is_input(x);
  const auto data = std::ranges::find_if_not(numbers, [&](int n) { return is_setting(n, direct); });
  const std::string message =
      opaque ? cat(role, " is computed by a loop, a branch or a custom operator")
             : cat(role, " depends on the contents of input \"",
                   (*graph_)[graph_->inputs()[data != numbers.end() ? *data : numbers[0]]].origin,
                   '"');
  if (!opaque && data == numbers.end()) throw NeedsValue(message, numbers);
  if (has_stages()) throw NeedsData(message, numbers);
  missed_unrolling_ = missed_unrolling_ || opaque;
  fail(ErrorKind::unsupported, message, ", and only a session can run data-dependent shapes");
}

Dim Importer::measure(const Array& count) {
  constexpr std::string_view kRole = "the size of its result";
  if (has_stages() && peek(count) == nullptr && !is_input(count)) {
    throw NeedsData(cat(kRole, " depends on the data"));
  }
  return to_dim(force(count, kRole).elements[0]);
}

void Importer::spend(std::int64_t nodes) {
  if (nodes > kMaxNodes - spent_) {
    fail(ErrorKind::unsupported,
         "with loops unrolled and functions inlined, the model has more than the limit of ",
         kMaxNodes, " nodes");
  }
  spent_ += nodes;
}

}  // namespace treadle::onnx
