#pragma once

#include <functional>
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
  /// In a stage: gives the body's values that the stage does not define.
  std::function<std::optional<Value>(const std::string& name)> supply = {};
};

/// The statements that `outputs` need, in order.
std::vector<const Statement*> needed_for(const Body& body, std::span<const std::string> outputs);
/// Refuses a body that lies deeper than `kMaxDepth`.
void check_depth(int depth);

/// Runs ONNX graphs on arrays, which leaves their operations in one `Graph`.
class Importer {
 public:
  struct Options {
    /// Whether loops and branches become nodes only where they cannot be taken apart.
    bool unrolls = false;
    /// Whether the caller answers `NeedsData`.
    bool has_stages = false;
    /// In a stage: whether an input of the graph is a setting, whose value is at hand. Otherwise
    /// that goes by its type.
    std::function<bool(int input)> is_setting = {};
  };
  Importer(Graph& graph, Options options)
      : graph_(&graph), folder_(graph), options_(std::move(options)) {}

  bool unrolls() const { return options_.unrolls; }
  bool has_stages() const { return options_.has_stages; }
  /// Whether `force` was refused something that unrolling might have made known.
  bool missed_unrolling() const { return missed_unrolling_; }

  Graph& graph() const { return *graph_; }

  /// Runs those statements of the scope's body that `outputs` need.
  Values run(Scope& scope, std::span<const std::string> outputs);
  /// Runs a subgraph or function. Inputs past the `arguments` are absent.
  Values run(Scope scope, const Values& arguments);
  void execute(const Statement& statement, Scope& scope);

  Value find(Scope& scope, const std::string& name);
  /// An initializer of `body`, or what replaces it.
  Value weight(const Body& body, const std::string& name, const Literal& value);

  /// Whether nothing but sizes, constants and boolean settings decides `x`.
  bool follows_flags(const Array& x) { return source_of(x) <= Source::flags; }
  /// The elements of `x`, if they are known for free.
  const Folded* peek(const Array& x) { return folder_.peek(x.id()); }
  /// The elements of `x`, which must be known now. `role` says what `x` is, for the error.
  Folded force(const Array& x, std::string_view role);
  /// The same for a count of selected elements, which is worth a stage unless it comes for free.
  Dim measure(const Array& count);
  /// Counts `nodes` against the limit on the size of the unrolled model.
  void spend(std::int64_t nodes);

 private:
  /// The least predictable thing on which a value depends. Nodes with results cannot be folded.
  enum class Source : std::uint8_t { sizes, flags, inputs, results };
  Source source_of(const Array& x);
  bool is_flag(const TensorType& type) const;

  void convert(const Statement& statement, Scope& scope);
  /// Whether the value of an input may decide a program. If `direct`, it is itself what is needed.
  bool is_setting(int input, bool direct) const;
  /// Replaces arithmetic on sizes and small constants by its result.
  Array settle(const Array& x);

  Graph* graph_;
  Folder folder_;
  Options options_;
  std::vector<Source> sources_;  ///< By value, as far as anyone has asked.
  bool missed_unrolling_ = false;
  std::int64_t spent_ = 0;
};

}  // namespace treadle::onnx
