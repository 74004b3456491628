#include "ops/array.h"

#include <algorithm>

#include "base/error.h"
#include "base/overloaded.h"
#include "graph/subgraphs.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::ops {

Dim Array::size(int axis) const { return (*graph_)[id_].type.shape[normalize_axis(axis, rank())]; }

Array Operand::in(Graph& graph, DType dtype) const {
  return std::visit(
      Overloaded{[](const Array& array) { return array; },
                 [&](double number) { return constant(graph, Scalar::of(dtype, number)); },
                 [&](const Dim& number) {
                   if (number.is_constant())
                     return constant(graph, Scalar::of(dtype, number.value()));
                   return cast({graph, graph.add(prim::Size{number})}, dtype);
                 }},
      value_);
}

int normalize_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::argument, "axis ", axis, " is out of range for rank ", rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes normalize_axes(const Axes& axes, int rank) {
  Axes result;
  for (const int given : axes) {
    const int axis = normalize_axis(given, rank);
    if (std::ranges::count(result, axis) != 0) {
      fail(ErrorKind::argument, "axis ", axis, " appears twice in ", axes);
    }
    result.push_back(axis);
  }
  return result;
}

Array input(Graph& graph, TensorType type) { return {graph, graph.add_input(std::move(type))}; }

Array constant(Graph& graph, Literal value) {
  return {graph, graph.add(prim::Constant{std::move(value)})};
}

Array constant(Graph& graph, Scalar value) { return constant(graph, Literal::of(value)); }

Array from_sizes(Graph& graph, const Shape& sizes) {
  if (std::ranges::all_of(sizes, &Dim::is_constant)) {
    std::vector<Scalar> elements;
    for (const Dim& size : sizes) elements.push_back(Scalar::of(DType::i64, size.value()));
    return constant(graph, Literal::of(DType::i64, {std::ssize(sizes)}, elements));
  }
  Arrays parts;
  for (const Dim& size : sizes) parts.push_back(Operand(size).in(graph, DType::i64));
  return stack(parts, 0);
}

Array iota(Graph& graph, const Dim& length) { return {graph, graph.add(prim::Iota{length})}; }

Array iota(Graph& graph, const Dim& length, int axis, int rank) {
  return along(iota(graph, length), axis, rank);
}

Array full(Graph& graph, const TensorType& type, const Operand& value) {
  return broadcast_to(value.in(graph, type.dtype), type.shape);
}

namespace {

std::vector<ValueId> ids_in(const Graph& graph, const Arrays& arrays) {
  std::vector<ValueId> ids;
  ids.reserve(arrays.size());
  for (const Array& array : arrays) {
    if (&array.graph() != &graph) fail(ErrorKind::argument, "the arrays are in different graphs");
    ids.push_back(array.id());
  }
  return ids;
}

Arrays arrays_in(Graph& graph, const std::vector<ValueId>& ids) {
  Arrays arrays;
  arrays.reserve(ids.size());
  for (const ValueId id : ids) arrays.emplace_back(graph, id);
  return arrays;
}

}  // namespace

Array apply(Primitive primitive, const Arrays& operands) {
  Graph& graph = operands.at(0).graph();
  return {graph, graph.add(std::move(primitive), ids_in(graph, operands))};
}

Arrays apply_all(Graph& graph, Primitive primitive, const Arrays& operands) {
  return arrays_in(graph, graph.add_results(std::move(primitive), ids_in(graph, operands)));
}

Arrays call(Graph& graph, const Graph& body, const Arrays& operands) {
  return arrays_in(graph, inline_graph(graph, body, ids_in(graph, operands)));
}

Subgraph trace(const Graph& outer, const std::vector<TensorType>& types, const Function& function) {
  const auto inner = std::make_shared<Graph>(outer.shared_guards());
  Arrays arguments;
  for (const TensorType& type : types) arguments.push_back(input(*inner, type));
  for (const ValueId result : ids_in(*inner, function(*inner, arguments)))
    inner->add_output(result);
  return inner;
}

std::vector<TensorType> types_of(const Arrays& arrays) {
  std::vector<TensorType> types;
  types.reserve(arrays.size());
  for (const Array& array : arrays) types.push_back(array.type());
  return types;
}

Array composite_of(std::string name, const Arrays& operands,
                   std::vector<prim::Attribute> attributes,
                   const std::function<Array(const Arrays&)>& body) {
  Subgraph inner = trace(operands.at(0).graph(), types_of(operands),
                         [&](Graph&, const Arrays& arguments) { return Arrays{body(arguments)}; });
  return ops::apply(prim::Composite{std::move(name), std::move(attributes), std::move(inner)},
                    operands);
}

}  // namespace treadle::ops
