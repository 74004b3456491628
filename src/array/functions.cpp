#include "array/functions.h"

#include <algorithm>

#include "array/compiled.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "transforms/support.h"

namespace treadle::array {
namespace {

Traced trace_with(std::string_view name, const flat::Function& f, const ArrayTypes& types,
                  const Arrays& sources) {
  Trace trace(name, Trace::Captures::arrays);
  if (trace.place == nullptr && !sources.empty()) trace.place = locate(sources).place;
  Arrays arguments;
  for (std::size_t i = 0; i < types.size(); ++i) {
    arguments.push_back(
        trace.argument(types[i], sources.empty() ? std::nullopt : std::optional(sources[i])));
  }
  return trace.finish(f(arguments));
}

int kind_of(ElementType type) {
  if (type.complex) return 3;
  return is_float(type.real) ? 2 : static_cast<int>(is_integer(type.real));
}

}  // namespace

std::optional<Arrays> widen_numbers(const Arrays& arguments) {
  const auto is_wide = [](const Array& x) { return x.dtype().real == DType::f64; };
  return std::ranges::any_of(arguments, is_wide) ? widen_numbers_anyway(arguments) : std::nullopt;
}

std::optional<Arrays> widen_numbers_anyway(const Arrays& arguments) {
  const auto is_narrow = [](const Array& x) { return x.dtype().real == DType::f32 && x.number(); };
  if (std::ranges::none_of(arguments, is_narrow)) return std::nullopt;
  Arrays widened = arguments;
  for (Array& x : widened) {
    if (!is_narrow(x)) continue;
    x = make_array({{DType::f64, x.dtype().complex}, {}, /*weak=*/true}, *content_if<Number>(x));
  }
  return widened;
}

ArrayTypes argument_types(const Arrays& arguments) {
  ArrayTypes types;
  types.reserve(arguments.size());
  for (const Array& argument : as_arguments(arguments)) types.push_back(argument.type());
  return types;
}

Traced trace_types(std::string_view name, const flat::Function& f, const ArrayTypes& types) {
  return trace_with(name, f, types, {});
}

Traced trace_values(std::string_view name, const flat::Function& f, const Arrays& arguments) {
  return trace_with(name, f, argument_types(arguments), as_arguments(arguments));
}

Arrays call_traced(std::string_view name, const Traced& traced, const Arrays& arguments) {
  return operations(name, [&] {
    const ops::Arrays operands = data_of(transforms::joined(arguments, traced.captured));
    return arrays_of(ops::call(current_graph(), *traced.graph, operands), traced.results);
  });
}

ops::Arrays data_of(const Arrays& arrays) {
  ops::Arrays data;
  data.reserve(arrays.size());
  for (const Array& x : arrays) data.push_back(value_of(x).data);
  return data;
}

Array array_like(const ops::Array& data, const ArrayType& like) {
  return array_of(Value{data, like.dtype.complex, like.weak});
}

Arrays arrays_of(const ops::Arrays& data, const ArrayTypes& types) {
  Arrays arrays;
  arrays.reserve(data.size());
  for (const ops::Array& x : data) arrays.push_back(array_like(x, types[arrays.size()]));
  return arrays;
}

Subgraph captured_first(const Traced& traced) {
  if (traced.captured.empty()) return traced.graph;
  const Graph& graph = *traced.graph;
  std::vector<TensorType> types = graph.types(graph.inputs());
  const auto captured = std::ssize(traced.captured);
  std::ranges::rotate(types, types.end() - captured);
  return ops::trace(graph, types, [&](Graph& inner, ops::Arrays inputs) {
    std::ranges::rotate(inputs, inputs.begin() + captured);
    return ops::call(inner, graph, inputs);
  });
}

bool is_inexact(const ArrayType& type) { return is_float(type.dtype.real); }

bool same_type(const ArrayType& a, const ArrayType& b) {
  return a.dtype == b.dtype && a.shape == b.shape;
}

bool can_adopt(const ArrayType& from, const ArrayType& to) {
  return from.weak && kind_of(from.dtype) <= kind_of(to.dtype) && from.shape == to.shape;
}

Array adopt(const Array& x, const ArrayType& type) {
  if (x.dtype() == type.dtype && x.is_weak() == type.weak) return x;
  return operation("convert", [&] { return array_like(value_of(x, type.dtype).data, type); });
}

ops::Array conjugate_if(bool complex, const ops::Array& data) {
  if (!complex) return data;
  return ops::stack({ops::pick(data, -1, 0), -ops::pick(data, -1, 1)}, -1);
}

}  // namespace treadle::array
