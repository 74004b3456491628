#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/guards.h"
#include "graph/primitives.h"

namespace treadle {

/// A node, and equally the value that it defines.
using ValueId = int;

struct Node {
  Primitive primitive;
  std::vector<ValueId> operands;
  TensorType type;
  /// The name of the model's value that this node computes, or helps to compute.
  std::string origin;

  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  template <class... Ps>
  bool is() const {
    return (std::holds_alternative<Ps>(primitive) || ...);
  }
  bool is(Fn fn) const { return is<prim::Map>() && as<prim::Map>()->fn == fn; }
};

/// A function on tensors in SSA form. Nodes only ever get added, after their operands, so ids are
/// in topological order and a reference to a node lasts until the next `add`.
class Graph {
 public:
  /// Graphs that derive from one another share their guards.
  explicit Graph(std::shared_ptr<Guards> guards = std::make_shared<Guards>())
      : guards_(std::move(guards)) {}

  ValueId add_input(TensorType type);
  /// Checks the operands and infers the type. Returns an equal node if there is one already.
  ValueId add(Primitive primitive, std::vector<ValueId> operands = {});
  /// Adds a node with several results, and gives those.
  std::vector<ValueId> add_results(Primitive primitive, std::vector<ValueId> operands);
  void add_output(ValueId value) { outputs_.push_back(value); }

  /// Sets the `origin` of the nodes added from now on.
  void set_origin(std::string origin) { origin_ = std::move(origin); }
  const std::string& origin() const { return origin_; }

  const Node& operator[](ValueId value) const { return nodes_[value]; }
  int size() const { return static_cast<int>(nodes_.size()); }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }
  /// The nodes that must run, in this order, whether or not an output needs them.
  const std::vector<ValueId>& effects() const { return effects_; }
  std::vector<TensorType> types(std::span<const ValueId> values) const;
  Guards& guards() const { return *guards_; }
  const std::shared_ptr<Guards>& shared_guards() const { return guards_; }

 private:
  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<ValueId> effects_;
  std::unordered_multimap<std::uint64_t, ValueId> by_hash_;
  std::shared_ptr<Guards> guards_;
  std::string origin_;
};

/// The shape rules. Throws `ErrorKind::argument` if the operands do not fit the primitive.
TensorType infer_type(const Primitive& primitive, std::span<const TensorType> operands,
                      Guards& guards);

/// For each value, whether an output or an effect needs it.
std::vector<bool> find_live(const Graph& graph);

/// One line for each node, with its subgraphs indented below it.
std::string to_string(const Graph& graph);

}  // namespace treadle
