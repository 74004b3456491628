#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "array/operation.h"
#include "array/state.h"

namespace treadle::array {

/// What a trace has recorded.
struct Traced {
  /// It takes the arguments, and then what was captured.
  Subgraph graph;
  /// The arrays from outside that it uses.
  Arrays captured;
  std::vector<ArrayType> results;
  bool captures_f64 = false;  ///< As an input or as a constant.
};

/// While it lives, and no later one does, this thread's operations are added to its graph.
class Trace {
 public:
  /// What becomes of the arrays from outside that an operation uses.
  enum class Captures : std::uint8_t {
    inputs,     ///< All become inputs, so that the graph serves other values too.
    arrays,     ///< The same, but numbers become constants.
    constants,  ///< All become constants, so none may be traced.
  };

  /// `name` says who traces, for errors. The outermost trace gives an example for each symbol.
  Trace(std::string_view name, Captures captures, Bindings example = {});
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// The innermost one, or null.
  static Trace* current();
  /// The elements of a traced array. Throws if they depend on an argument that has no `source`.
  static Array evaluate(const Array& x);
  /// The same for the user, who must not take a value out of the reach of a derivative unawares.
  static Array reveal(const Array& x);

  Graph& graph() const { return *graph_; }
  bool has_symbols() const { return !example_.empty(); }
  /// Adds an argument, before anything is captured. `source` is its value, if that is one array.
  Array argument(const ArrayType& type, std::optional<Array> source = {});
  /// Adds an argument that stands for `x` wherever that is used, even if its own trace has ended.
  void alias(const Array& x);
  Value value(const Array& x);
  /// A number as a scalar of `type`.
  Value value(const Number& number, ElementType type);
  Array array(const Value& value) const;
  Traced finish(const Arrays& results);

  /// Whether the body of an operation is running, rather than the user's code.
  bool in_operation = false;
  /// Where the graph will run, if that is known.
  const Place* place = nullptr;

 private:
  /// The trace that `x` belongs to. Throws if that has ended.
  static Trace& owner(const Array& x);
  static bool follows_arguments(const Array& x);
  ValueId capture(const Array& x);
  /// Throws unless this trace can get at the value of `x`.
  void require_reachable(const Array& x) const;
  std::optional<Array> source_of(ValueId value) const;

  std::string_view name_;
  Captures captures_;
  std::uint64_t serial_;
  Trace* outer_;
  Bindings example_;
  std::shared_ptr<Graph> graph_;
  int arguments_ = 0;
  /// For each input, the array outside that it stands for.
  std::vector<std::optional<Array>> sources_;
  /// Each captured array is kept, so that no other takes its address.
  std::unordered_map<const Array::State*, std::pair<Array, ValueId>> captured_;
  /// The values that `evaluate` has computed.
  std::unordered_map<ValueId, Array> evaluated_;
};

/// While it lives, this thread's operations run at once, whatever is being traced.
class Untraced {
 public:
  Untraced();
  Untraced(const Untraced&) = delete;
  Untraced& operator=(const Untraced&) = delete;
  ~Untraced();

 private:
  Trace* paused_;
};

}  // namespace treadle::array
