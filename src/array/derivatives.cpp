#include "array/functions.h"
#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/views.h"
#include "transforms/support.h"

namespace treadle::flat {

using namespace array;
using transforms::from;
using transforms::joined;
using transforms::Mask;
using transforms::part;

struct Linear::State {
  Subgraph graph;
  ArrayTypes arguments;
  ArrayTypes values;
};

namespace {

/// A function that is to be differentiated at one point. Its graph gives the values, then the aux.
struct Point {
  Point(std::string_view name, const FunctionWithAux& f, const Arrays& given)
      : arguments(as_arguments(given)) {
    const auto flattened = [&](const Arrays& inputs) {
      Results results = f(inputs);
      values = argument_types(results.values);
      for (Array& aux : results.aux) aux = aux.is_traced() ? stop_gradient(aux) : aux;
      return joined(as_arguments(results.values), results.aux);
    };
    traced = trace_values(name, flattened, arguments);
    if (auto widened = traced.captures_f64 ? widen_numbers_anyway(arguments) : std::nullopt) {
      arguments = std::move(*widened);
      traced = trace_values(name, flattened, arguments);
    }
    types = argument_types(arguments);
  }

  ops::Arrays operands() const { return data_of(joined(arguments, traced.captured)); }

  Mask active() const {
    Mask mask(traced.graph->inputs().size());
    for (std::size_t i = 0; i < types.size(); ++i) mask[i] = is_inexact(types[i]);
    return mask;
  }

  /// Runs `work`, which gives the function's outputs, and its own results beside them.
  template <class Work>
  Differentiated run(std::string_view name, const Work& work) const {
    const Arrays all = operations(name, [&] {
      const auto [outputs, others] = work(current_graph());
      return joined(arrays_of(outputs, traced.results), others);
    });
    const std::size_t outputs = traced.results.size();
    return {{part(all, 0, values.size()), part(all, values.size(), outputs)}, from(all, outputs)};
  }

  Arrays arguments;
  ArrayTypes types;
  ArrayTypes values;
  Traced traced;
};

/// The given tangents or cotangents, checked against the types that they belong to, and followed by
/// zeros up to `count`.
ops::Tangents lowered(const char* what, const Tangents& given, const ArrayTypes& types,
                      std::size_t count) {
  if (given.size() != types.size()) {
    fail(ErrorKind::argument, types.size(), ' ', what, "s are needed, but got ", given.size());
  }
  ops::Tangents all(count);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const std::optional<Array>& x = given[i];
    if (!x || !is_inexact(types[i])) continue;
    // NumPy makes 64-bit arrays by default, and those serve for a value of any width.
    const ArrayType wide{{DType::f64, types[i].dtype.complex}, types[i].shape};
    const bool fits = same_type(x->type(), types[i]) || same_type(x->type(), wide) ||
                      can_adopt(x->type(), types[i]) ||
                      (is_inexact(x->type()) && can_adopt(types[i], x->type()));
    if (!fits) {
      fail(ErrorKind::argument, what, ' ', i, " is ", x->type(), ", but it must have the type and ",
           "shape of its value, ", types[i]);
    }
    all[i] = value_of(*x, types[i].dtype).data;
  }
  return all;
}

/// One array for each of `types`, with zeros written out.
Arrays raised(const ops::Tangents& tangents, const ArrayTypes& types) {
  Arrays arrays;
  for (const ArrayType& type : types) {
    const ops::Tangent& tangent = tangents[arrays.size()];
    arrays.push_back(
        array_like(tangent ? *tangent : ops::zeros(current_graph(), graph_type(type)), type));
  }
  return arrays;
}

ops::Tangents conjugated(ops::Tangents cotangents, const ArrayTypes& types) {
  for (std::size_t i = 0; i < types.size(); ++i) {
    ops::Tangent& cotangent = cotangents[i];
    if (cotangent) cotangent = conjugate_if(types[i].dtype.complex, *cotangent);
  }
  return cotangents;
}

/// Spreads the cotangents of the active arguments over all of them.
ops::Tangents by_argument(const ops::Tangents& cotangents, const ArrayTypes& types) {
  ops::Tangents all;
  auto next = cotangents.begin();
  for (const ArrayType& type : types) all.push_back(is_inexact(type) ? *next++ : std::nullopt);
  return conjugated(std::move(all), types);
}

/// Checks the element types on one side of a derivative. Only on the side that is not seeded with
/// ones may they be complex without the promise of a holomorphic function.
void require_inexact(std::string_view name, const char* side, const ArrayTypes& types, bool seeded,
                     bool holomorphic, bool allow_int) {
  for (const ArrayType& type : types) {
    if (holomorphic && !type.dtype.complex) {
      fail(ErrorKind::argument, name, " of a holomorphic function needs complex ", side,
           "s, but one is ", type);
    }
    if (!holomorphic && seeded && type.dtype.complex) {
      fail(ErrorKind::argument, name, " needs real ", side, "s, but one is ", type,
           ". Set holomorphic if the function is, or use jvp or vjp");
    }
    if (!is_inexact(type) && !allow_int) {
      fail(ErrorKind::argument, name, " needs floating-point ", side, "s, but one is ", type,
           ". Convert it, as by writing 1.0 for 1");
    }
  }
}

/// One array of `type` for each of its elements, which is 1 there and 0 elsewhere.
ops::Array basis(Graph& graph, const ArrayType& type) {
  const Shape shape = to_shape(type.shape);
  const Dim count = product(shape);
  const ops::Array identity =
      ops::equal(ops::iota(graph, count, 0, 2), ops::iota(graph, count, 1, 2));
  const Array mask = array_of(ops::reshape(identity, joined(Shape{count}, shape)));
  return value_of(mask, type.dtype).data;
}

/// Applies the linear function `map` to every array of the basis of `type`. It gets `known` too.
ops::Arrays map_basis(Graph& graph, const ops::Arrays& known, const ArrayType& type,
                      const ops::Function& map) {
  const Subgraph one =
      ops::trace(graph, joined(ops::types_of(known), std::vector{graph_type(type)}), map);
  ops::Batch batch;
  for (const ops::Array& x : known) batch.push_back({x});
  batch.push_back({basis(graph, type), true});
  const Dim count = product(to_shape(type.shape));
  ops::Arrays results;
  for (const ops::Batched& result : transforms::vmap(graph, *one, batch, count)) {
    results.push_back(ops::spread(result, count));
  }
  return results;
}

ops::Arrays written_out(Graph& graph, const ops::Tangents& tangents, const ArrayTypes& types) {
  ops::Arrays data;
  for (const ArrayType& type : types) {
    const ops::Tangent& tangent = tangents[data.size()];
    data.push_back(tangent ? *tangent : ops::zeros(graph, graph_type(type)));
  }
  return data;
}

/// A block of a Jacobian, from data that has its elements in order.
Array block(const ops::Array& data, bool complex, const ArrayType& value, const ArrayType& by) {
  const ArrayType type{{data.dtype(), complex}, joined(value.shape, by.shape)};
  return array_like(ops::reshape(data, graph_type(type).shape), type);
}

std::pair<ops::Arrays, Arrays> forward_jacobian(Graph& graph, const Point& point) {
  const Graph& f = *point.traced.graph;
  const ops::Arrays operands = point.operands();
  std::vector<ops::Arrays> columns;
  for (const ArrayType& type : point.types) {
    columns.push_back(map_basis(graph, operands, type, [&](Graph& inner, const ops::Arrays& in) {
      ops::Tangents tangents(operands.size());
      tangents[columns.size()] = in.back();
      const ops::Dual dual = transforms::jvp(inner, f, part(in, 0, operands.size()), tangents);
      return written_out(inner, dual.tangents, point.values);
    }));
  }
  Arrays blocks;
  for (std::size_t row = 0; row < point.values.size(); ++row) {
    const ArrayType& value = point.values[row];
    for (std::size_t column = 0; column < columns.size(); ++column) {
      const auto last = static_cast<int>(value.shape.size());
      blocks.push_back(block(ops::move_axis(columns[column][row], 0, last), value.dtype.complex,
                             value, point.types[column]));
    }
  }
  return {ops::call(graph, f, operands), blocks};
}

std::pair<ops::Arrays, Arrays> reverse_jacobian(Graph& graph, const Point& point) {
  const transforms::Linearized linearized =
      transforms::linearize(graph, *point.traced.graph, point.operands(), point.active());
  Arrays blocks;
  for (std::size_t row = 0; row < point.values.size(); ++row) {
    const auto pull = [&](Graph& inner, const ops::Arrays& in) {
      ops::Tangents seeds(point.traced.results.size());
      seeds[row] = in.back();
      const ops::Tangents cotangents =
          transforms::pull_back(inner, *linearized.linear, part(in, 0, in.size() - 1), seeds);
      return written_out(inner, by_argument(cotangents, point.types), point.types);
    };
    const ops::Arrays rows = map_basis(graph, linearized.residuals, point.values[row], pull);
    for (std::size_t column = 0; column < rows.size(); ++column) {
      const ArrayType& by = point.types[column];
      blocks.push_back(block(rows[column], by.dtype.complex, point.values[row], by));
    }
  }
  return {linearized.outputs, blocks};
}

}  // namespace

Differentiated value_and_grad(const FunctionWithAux& f, const Arrays& arguments,
                              const DerivativeOptions& options) {
  require_inexact("grad", "argument", argument_types(arguments), false, options.holomorphic,
                  options.allow_int);
  const Point point("grad", f, arguments);
  if (point.values.size() != 1 || !point.values[0].shape.empty()) {
    fail(ErrorKind::argument, "grad needs a function that gives one scalar, but this one gives ",
         join(point.values, ", "), ". Sum its result, or use jacrev or vjp");
  }
  require_inexact("grad", "result", point.values, true, options.holomorphic, false);
  return point.run("grad", [&](Graph& graph) {
    ops::Tangents seeds(point.traced.results.size());
    seeds[0] = ops::constant(graph, literal_of(store(Array(1).item(), point.values[0].dtype)));
    const ops::Dual dual =
        transforms::vjp(graph, *point.traced.graph, point.operands(), point.active(), seeds);
    return std::pair(dual.values, raised(by_argument(dual.tangents, point.types), point.types));
  });
}

Differentiated jvp(const FunctionWithAux& f, const Arrays& arguments, const Tangents& tangents) {
  const Point point("jvp", f, arguments);
  return point.run("jvp", [&](Graph& graph) {
    const ops::Arrays operands = point.operands();
    const ops::Dual dual =
        transforms::jvp(graph, *point.traced.graph, operands,
                        lowered("tangent", tangents, point.types, operands.size()));
    return std::pair(dual.values, raised(dual.tangents, point.values));
  });
}

Differentiated jacobian(Mode mode, const FunctionWithAux& f, const Arrays& arguments,
                        const DerivativeOptions& options) {
  const bool forward = mode == Mode::forward;
  const std::string_view name = forward ? "jacfwd" : "jacrev";
  require_inexact(name, "argument", argument_types(arguments), forward, options.holomorphic,
                  options.allow_int && !forward);
  const Point point(name, f, arguments);
  require_inexact(name, "result", point.values, !forward, options.holomorphic, forward);
  return point.run(name, [&](Graph& graph) {
    return forward ? forward_jacobian(graph, point) : reverse_jacobian(graph, point);
  });
}

Linearized linearize(const FunctionWithAux& f, const Arrays& arguments) {
  const Point point("linearize", f, arguments);
  Linear::State state{nullptr, point.types, point.values};
  Differentiated all = point.run("linearize", [&](Graph& graph) {
    const transforms::Linearized linearized =
        transforms::linearize(graph, *point.traced.graph, point.operands(), point.active());
    state.graph = linearized.linear;
    return std::pair(linearized.outputs,
                     arrays_of(linearized.residuals, ArrayTypes(linearized.residuals.size())));
  });
  return {std::move(all.results), std::move(all.derivatives),
          Linear(std::make_shared<const Linear::State>(std::move(state)))};
}

Arrays Linear::push(const Arrays& residuals, const Tangents& tangents) const {
  const ArrayTypes& types = state_->arguments;
  return operations("linearize", [&] {
    ops::Arrays operands = data_of(residuals);
    const ops::Arrays all =
        written_out(current_graph(), lowered("tangent", tangents, types, types.size()), types);
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (is_inexact(types[i])) operands.push_back(all[i]);
    }
    const ops::Arrays outputs = ops::call(current_graph(), *state_->graph, operands);
    return arrays_of(part(outputs, 0, state_->values.size()), state_->values);
  });
}

Arrays Linear::pull(const Arrays& residuals, const Tangents& cotangents) const {
  const auto& [graph, arguments, values] = *state_;
  return operations("vjp", [&] {
    const ops::Tangents seeds =
        conjugated(lowered("cotangent", cotangents, values, graph->outputs().size()), values);
    const ops::Tangents pulled =
        transforms::pull_back(current_graph(), *graph, data_of(residuals), seeds);
    return raised(by_argument(pulled, arguments), arguments);
  });
}

Array stop_gradient(const Array& x) {
  if (!x.is_traced()) return x;
  return operation("stop_gradient",
                   [&] { return array_like(ops::stop_gradient(value_of(x).data), x.type()); });
}

Arrays checkpoint(const Function& f, const Arrays& arguments) {
  const Traced traced = trace_values("checkpoint", f, arguments);
  return operations("checkpoint", [&] {
    const ops::Arrays operands = data_of(joined(as_arguments(arguments), traced.captured));
    return arrays_of(transforms::checkpoint(current_graph(), traced.graph, operands),
                     traced.results);
  });
}

}  // namespace treadle::flat
