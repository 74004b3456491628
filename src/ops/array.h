#pragma once

#include <concepts>
#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"

/// The array API: NumPy's functions, which add nodes to a graph. Shapes broadcast and axes may be
/// negative, but element types are never promoted. Misuse throws `ErrorKind::argument`.
namespace treadle::ops {

/// A value in a graph, which must outlive it.
class Array {
 public:
  Array(Graph& graph, ValueId id) : graph_(&graph), id_(id) {}

  Graph& graph() const { return *graph_; }
  Guards& guards() const { return graph_->guards(); }
  ValueId id() const { return id_; }

  TensorType type() const { return (*graph_)[id_].type; }
  DType dtype() const { return (*graph_)[id_].type.dtype; }
  Shape shape() const { return (*graph_)[id_].type.shape; }
  int rank() const { return (*graph_)[id_].type.rank(); }
  Dim size(int axis) const;
  Dim count() const { return product((*graph_)[id_].type.shape); }

 private:
  Graph* graph_;
  ValueId id_;
};

using Arrays = std::vector<Array>;
using Ints = std::vector<std::int64_t>;

/// An array, or a number that takes the element type of the array beside it.
class Operand {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Operand(const Array& array) : value_(array) {}
  Operand(const Dim& number) : value_(number) {}
  Operand(std::integral auto number) : value_(Dim(static_cast<std::int64_t>(number))) {}
  Operand(std::floating_point auto number) : value_(static_cast<double>(number)) {}
  // NOLINTEND(*-explicit-*)

  const Array* array() const { return std::get_if<Array>(&value_); }
  /// The array, or the number as a scalar of `dtype`.
  Array in(Graph& graph, DType dtype) const;

 private:
  std::variant<Array, Dim, double> value_;
};

/// `axis` counted from the front, checked to be one of `rank` axes.
int normalize_axis(std::int64_t axis, int rank);
/// The same for several, which must differ. Their order stays.
Axes normalize_axes(const Axes& axes, int rank);

Array input(Graph& graph, TensorType type);
Array constant(Graph& graph, Literal value);
Array constant(Graph& graph, Scalar value);
/// An i64 vector of sizes, which may be symbolic.
Array from_sizes(Graph& graph, const Shape& sizes);
/// 0, 1, 2 and so on, as an i64 vector.
Array iota(Graph& graph, const Dim& length);
/// An i64 array of `rank` axes that counts along `axis`, and has size 1 along the others.
Array iota(Graph& graph, const Dim& length, int axis, int rank);
Array full(Graph& graph, const TensorType& type, const Operand& value);

/// Adds one node, with nothing broadcast. There must be an operand.
Array apply(Primitive primitive, const Arrays& operands);
/// The same for a primitive with several results.
Arrays apply_all(Graph& graph, Primitive primitive, const Arrays& operands);
/// Adds the nodes of `body` to `graph`, and gives its outputs.
Arrays call(Graph& graph, const Graph& body, const Arrays& operands);

/// A function of arrays in the graph that it is given. It may use no other array.
using Function = std::function<Arrays(Graph&, const Arrays&)>;
/// What `function` does to arguments of `types`, for a node of `outer`.
Subgraph trace(const Graph& outer, const std::vector<TensorType>& types, const Function& function);
std::vector<TensorType> types_of(const Arrays& arrays);

/// A named operation that means `body`, which is traced now. It may use no array but its arguments.
Array composite_of(std::string name, const Arrays& operands,
                   std::vector<prim::Attribute> attributes,
                   const std::function<Array(const Arrays&)>& body);

/// The same, for a `body` that takes one parameter for each operand.
template <std::size_t N, class Body>
Array composite(std::string name, const Array (&operands)[N],  // NOLINT(*-c-arrays)
                std::vector<prim::Attribute> attributes, const Body& body) {
  return composite_of(std::move(name), Arrays(operands, operands + N), std::move(attributes),
                      [&](const Arrays& arguments) {
                        return [&]<std::size_t... I>(std::index_sequence<I...>) {
                          return body(arguments[I]...);
                        }(std::make_index_sequence<N>());
                      });
}

}  // namespace treadle::ops
