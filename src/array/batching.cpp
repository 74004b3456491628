#include "array/functions.h"
#include "base/error.h"
#include "ops/views.h"
#include "transforms/support.h"

namespace treadle::flat {

using namespace array;

namespace {

int axis_of(const char* what, const ArrayType& type, int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::argument, "vmap cannot have axis ", axis, " for ", what, " of ", type,
         ". Give another axis, or none for an array that is the same in all examples");
  }
  return ops::normalize_axis(axis, rank);
}

}  // namespace

Arrays vmap(const std::function<std::vector<Mapped>(const Arrays&)>& f,
            const std::vector<Mapped>& arguments, const std::optional<Size>& size) {
  std::optional<Size> examples = size;
  std::vector<std::pair<Array, int>> mapped;
  ArrayTypes types;
  for (const auto& [x, given] : arguments) {
    if (!given) continue;
    const int axis = axis_of("an argument", x.type(), *given, x.rank());
    if (examples && *examples != x.size(axis)) {
      fail(ErrorKind::argument, "vmap has ", *examples, " examples, but axis ", axis, " of an ",
           "argument of ", x.type(), " has ", x.size(axis), ". All mapped axes must have one size");
    }
    if (!examples) examples = x.size(axis);
    mapped.emplace_back(x, axis);
    Sizes& shape = types.emplace_back(x.type()).shape;
    shape.erase(shape.begin() + axis);
  }
  if (!examples || *examples < 0) {
    fail(ErrorKind::argument, "vmap needs an argument with a mapped axis, or a size of 0 or more");
  }

  std::vector<std::optional<int>> axes;
  const auto one = [&](const Arrays& example) {
    Arrays inputs;
    auto next = example.begin();
    for (const auto& [x, axis] : arguments) inputs.push_back(axis ? *next++ : x);
    Arrays results;
    for (const auto& [x, axis] : f(inputs)) {
      results.push_back(x);
      axes.push_back(axis ? axis_of("a result", x.type(), *axis, x.rank() + 1) : axis);
    }
    return results;
  };
  const Traced traced = trace_types("vmap", one, types);

  return operations("vmap", [&] {
    ops::Batch batch;
    for (const auto& [x, axis] : mapped) {
      batch.push_back({ops::move_axis(value_of(x).data, axis, 0), true});
    }
    for (const ops::Array& x : data_of(traced.captured)) batch.push_back({x});
    const Dim count = to_dim(*examples);
    ops::Arrays results;
    for (const ops::Batched& x : transforms::vmap(current_graph(), *traced.graph, batch, count)) {
      const std::optional<int> axis = axes[results.size()];
      if (!axis && x.batched) {
        fail(ErrorKind::argument, "result ", results.size(), ", ", traced.results[results.size()],
             ", differs between the examples, so it needs an axis for them");
      }
      results.push_back(axis ? ops::move_axis(ops::spread(x, count), 0, *axis) : x.array);
    }
    return arrays_of(results, traced.results);
  });
}

std::vector<ArrayType> eval_shape(const Function& f, const std::vector<ArrayType>& arguments) {
  return trace_types("eval_shape", f, arguments).results;
}

}  // namespace treadle::flat
