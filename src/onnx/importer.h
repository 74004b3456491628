#pragma once

#include <unordered_map>

#include "graph/fold.h"
#include "onnx/call.h"
#include "onnx/document.h"

namespace treadle::onnx {

/// The values of one run of a body.
struct Scope {
  const Body* body = nullptr;
  /// Where a subgraph finds the values that it does not define.
  Scope* outer = nullptr;
  /// The call of the enclosing function, which has the attributes that the body refers to.
  const Call* caller = nullptr;
  int depth = 0;
  std::unordered_map<std::string_view, Value> values;
};

/// Runs ONNX graphs on arrays, which leaves their operations in one `Graph`.
class Importer {
 public:
  /// With `unrolls`, loops and branches become nodes only where they cannot be taken apart.
  Importer(const Document& document, Graph& graph, bool unrolls)
      : document_(&document), graph_(&graph), folder_(graph), unrolls_(unrolls) {}

  bool unrolls() const { return unrolls_; }
  /// Whether `force` was refused something that unrolling might have made known.
  bool missed_unrolling() const { return missed_unrolling_; }

  Graph& graph() const { return *graph_; }

  /// Runs those statements of the scope's body that `outputs` need.
  Values run(Scope& scope, std::span<const std::string> outputs);
  /// Runs a subgraph or function. Inputs past the `arguments` are absent.
  Values run(Scope scope, const Values& arguments);

  Value find(Scope& scope, const std::string& name);

  /// Whether nothing but sizes, constants and boolean settings decides `x`.
  bool follows_flags(const Array& x);
  /// The elements of `x`, if they are known for free.
  const Folded* peek(const Array& x) { return folder_.peek(x.id()); }
  /// The elements of `x`, which must be known now. `role` says what `x` is, for the error.
  Folded force(const Array& x, std::string_view role);
  /// Counts `nodes` against the limit on the size of the unrolled model.
  void spend(std::int64_t nodes);

 private:
  void execute(const Statement& statement, Scope& scope);
  /// Replaces arithmetic on sizes and small constants by its result.
  Array settle(const Array& x);

  const Document* document_;
  Graph* graph_;
  Folder folder_;
  bool unrolls_;
  bool missed_unrolling_ = false;
  std::int64_t spent_ = 0;
};

}  // namespace treadle::onnx
