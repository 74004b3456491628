#include <queue>
#include <unordered_map>

#include "base/error.h"
#include "onnx/document.h"
#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

/// For each value that a body defines, the statement that does, or `kGiven`.
using Definitions = std::unordered_map<std::string_view, int>;
constexpr int kGiven = -1;

Definitions definitions_of(const Body& body) {
  Definitions definitions;
  const auto define = [&](const std::string& name, int statement) {
    if (!name.empty() && !definitions.emplace(name, statement).second) {
      fail(ErrorKind::model, "the model defines the value \"", name, "\" twice");
    }
  };
  for (const std::string& name : body.inputs) define(name, kGiven);
  for (const auto& [name, tensor] : body.initializers) define(name, kGiven);
  for (int i = 0; i < std::ssize(body.statements); ++i) {
    for (const std::string& name : body.statements[i].outputs) define(name, i);
  }
  return definitions;
}

/// ONNX asks for this order, but tools that edit models often append nodes anywhere.
void sort_topologically(std::vector<Statement>& statements, const Definitions& definitions) {
  std::vector<std::vector<int>> readers(statements.size());
  std::vector<int> waiting(statements.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < std::ssize(statements); ++i) {
    for (const std::string& name : statements[i].reads) {
      const auto found = definitions.find(name);
      if (found == definitions.end() || found->second == kGiven) continue;
      readers[found->second].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<Statement> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    sorted.push_back(std::move(statements[next]));
    for (const int reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t i = 0; i < statements.size(); ++i) {
    if (waiting[i] > 0) fail(ErrorKind::model, statements[i], " depends on a cycle of nodes");
  }
  statements = std::move(sorted);
}

/// Gives each part of an operator that has several a statement of its own.
std::vector<Statement> split_parts(std::vector<Statement> statements) {
  std::vector<Statement> all;
  for (Statement& statement : statements) {
    for (int part = 1; statement.builtin != nullptr && statement.builtin->rest; ++part) {
      Statement& early = all.emplace_back(statement);
      early.outputs = {cat(join(statement.outputs, ", "), " (part ", part, ')')};
      if (part == 1) statement.inputs.emplace(statement.inputs.begin());
      statement.inputs[0] = early.outputs[0];
      statement.builtin = statement.builtin->rest.get();
    }
    all.push_back(std::move(statement));
  }
  return all;
}

class Linker {
 public:
  explicit Linker(Document& document) : document_(&document) {}

  /// Links a body that has nothing around it, and then the functions that it calls.
  void link_all(Body& main) {
    for (pending_ = {&main}; !pending_.empty();) {
      Body* body = pending_.back();
      pending_.pop_back();
      undefined_.merge(link(*body));
    }
    if (!document_->unsupported.empty()) {
      fail(ErrorKind::unsupported, "the model uses operators or types that are not supported: ",
           join(document_->unsupported, ", "));
    }
    if (!undefined_.empty()) {
      fail(ErrorKind::model, "the model uses the value \"", *undefined_.begin(),
           "\", which no input, initializer or node defines");
    }
  }

 private:
  /// Returns the names that `body` takes from around it.
  std::set<std::string> link(Body& body) {
    for (Statement& statement : body.statements) resolve(statement);
    body.statements = split_parts(std::move(body.statements));
    const Definitions definitions = definitions_of(body);
    std::set<std::string> captured;
    const auto use = [&](const std::string& name) {
      if (!definitions.contains(name)) captured.insert(name);
    };
    for (Statement& statement : body.statements) {
      statement.reads = statement.inputs;
      std::erase(statement.reads, "");
      for (auto& [name, attribute] : statement.attributes) {
        const auto* subgraph = std::get_if<std::shared_ptr<Body>>(&attribute);
        if (subgraph == nullptr) continue;
        for (const std::string& read : link(**subgraph)) statement.reads.push_back(read);
      }
      for (const std::string& name : statement.reads) use(name);
    }
    for (const std::string& name : body.outputs) use(name);
    sort_topologically(body.statements, definitions);
    return captured;
  }

  void resolve(Statement& statement) {
    if (const auto own = document_->custom.find(statement.type); own != document_->custom.end()) {
      statement.builtin = own->second.get();
      return;
    }
    statement.builtin = find_operator(statement.type);
    if (statement.builtin != nullptr) {
      check_attributes(statement);
    } else if (const auto found = document_->functions.find(statement.type);
               found != document_->functions.end()) {
      statement.function = &found->second;
      if (called_.insert(statement.function).second) pending_.push_back(&found->second.body);
    } else {
      document_->unsupported.insert(statement.type);
    }
  }

  void check_attributes(const Statement& statement) {
    for (const auto& [name, attribute] : statement.attributes) {
      const auto* code = std::get_if<std::int64_t>(&attribute);
      if (name == "to" && code != nullptr && !dtype_of(*code)) {
        document_->unsupported.insert(describe_type(*code));
      }
      // Before opset 7, operands could be aligned at any axis, unlike NumPy's.
      if (name == "broadcast")
        document_->unsupported.insert(cat(statement.type, " before opset 7"));
    }
  }

  Document* document_;
  std::vector<Body*> pending_;
  std::set<const Function*> called_;
  std::set<std::string> undefined_;
};

}  // namespace

std::string to_string(const Statement& statement) {
  if (!statement.name.empty() || statement.outputs.empty()) {
    return cat("node \"", statement.name, "\" (", statement.type, ')');
  }
  return cat("the ", statement.type, " node that makes \"", statement.outputs[0], '"');
}

void link(Document& document) {
  Linker(document).link_all(document.main);
  if (document.outputs.empty()) fail(ErrorKind::model, "the model has no outputs");
  for (const auto& [name, statement] : definitions_of(document.main)) document.names.emplace(name);
}

}  // namespace treadle::onnx
