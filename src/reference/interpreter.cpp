#include "reference/interpreter.h"

#include <array>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace treadle::reference {
namespace {

using Ints = std::vector<std::int64_t>;

std::int64_t count_of(std::span<const std::int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

/// Visits the indices of a tensor in row-major order.
void each_index(const Ints& sizes, const std::function<void(const Ints&)>& visit) {
  Ints index(sizes.size());
  for (std::int64_t left = count_of(sizes); left > 0; --left) {
    visit(index);
    for (std::size_t axis = index.size(); axis-- > 0;) {
      if (++index[axis] < sizes[axis]) break;
      index[axis] = 0;
    }
  }
}

struct Tensor {
  DType dtype;
  Ints sizes;
  std::vector<Scalar> elements;

  static Tensor of(const Literal& literal) {
    Tensor tensor{literal.dtype(), literal.sizes(), {}};
    for (std::int64_t i = 0; i < literal.count(); ++i) {
      const Scalar element = literal[i];
      // Any byte but 0 is true.
      tensor.elements.push_back(tensor.dtype == DType::boolean ? element.cast(DType::boolean)
                                                               : element);
    }
    return tensor;
  }

  std::int64_t position(const Ints& index) const {
    std::int64_t result = 0;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      ensure(index[axis] >= 0 && index[axis] < sizes[axis], "a view reads outside its operand");
      result = result * sizes[axis] + index[axis];
    }
    return result;
  }
  Scalar operator[](const Ints& index) const { return elements[position(index)]; }
  Scalar& operator[](const Ints& index) { return elements[position(index)]; }

  Tensor cast(DType to) const {
    Tensor result{to, sizes, elements};
    for (Scalar& element : result.elements) element = element.cast(to);
    return result;
  }
};

Scalar combine(Fn fn, Scalar a, Scalar b) { return reference::apply(fn, std::array{a, b}); }

std::vector<Tensor> run(const Graph& graph, std::span<const Tensor* const> inputs,
                        const Bindings& sizes);

/// Computes one node, with a call operator for each primitive.
struct Evaluator {
  std::span<const Tensor* const> inputs;
  const Bindings& bindings;
  std::vector<const Tensor*> operands;
  DType dtype;
  Ints sizes;

  const Tensor& x() const { return *operands[0]; }
  DType sum_type() const { return is_float(dtype) ? DType::f64 : dtype; }

  Tensor generate(const std::function<Scalar(Ints)>& element) const {
    Tensor result{dtype, sizes, {}};
    each_index(sizes, [&](const Ints& index) { result.elements.push_back(element(index)); });
    return result;
  }

  /// Where in the data a Gather or Scatter is `at`. Its index operands start at `next`.
  Ints indexed(const Axes& follows, const Ints& at, std::size_t next) const {
    Ints index;
    for (std::size_t axis = 0; axis < follows.size(); ++axis) {
      if (follows[axis] != prim::kIndexed) {
        index.push_back(at[follows[axis]]);
        continue;
      }
      const Scalar given = (*operands[next++])[at];
      const std::int64_t value = given.to_int();
      const std::int64_t size = x().sizes[axis];
      if (value < (is_signed(given.dtype) ? -size : 0) || value >= size) {
        fail(ErrorKind::argument, "index ", value, " is out of range for axis ", axis, " of size ",
             size);
      }
      index.push_back(value < 0 ? value + size : value);
    }
    return index;
  }

  Tensor operator()(const prim::Input& p) const {
    const Tensor& given = *inputs[p.number];
    if (given.dtype != dtype || given.sizes != sizes) {
      fail(ErrorKind::argument, "input ", p.number, " is ", given.dtype, given.sizes, ", not ",
           dtype, sizes);
    }
    return given;
  }
  Tensor operator()(const prim::Constant& p) const { return Tensor::of(p.value); }
  Tensor operator()(const prim::Size& p) const {
    return {dtype, sizes, {Scalar::of(dtype, p.value.evaluate(bindings))}};
  }
  Tensor operator()(const prim::Iota& /*p*/) const {
    return generate([&](const Ints& index) { return Scalar::of(dtype, index[0]); });
  }
  Tensor operator()(const prim::Map& p) const {
    Tensor result{dtype, sizes, x().elements};
    std::vector<Scalar> arguments(operands.size());
    for (std::size_t i = 0; i < result.elements.size(); ++i) {
      for (std::size_t j = 0; j < operands.size(); ++j) arguments[j] = operands[j]->elements[i];
      result.elements[i] = reference::apply(p.fn, arguments);
    }
    return result;
  }
  Tensor operator()(const prim::Cast& p) const { return x().cast(p.to); }
  Tensor operator()(const prim::Stored& /*p*/) const { return x(); }
  Tensor operator()(const prim::Reshape& /*p*/) const { return {dtype, sizes, x().elements}; }

  Tensor operator()(const prim::Transpose& p) const {
    return generate([&](const Ints& index) {
      Ints source(index.size());
      for (std::size_t axis = 0; axis < index.size(); ++axis) source[p.order[axis]] = index[axis];
      return x()[source];
    });
  }
  Tensor operator()(const prim::Broadcast& /*p*/) const {
    return generate([&](Ints index) {
      for (std::size_t axis = 0; axis < index.size(); ++axis) {
        if (x().sizes[axis] == 1) index[axis] = 0;
      }
      return x()[index];
    });
  }
  Tensor operator()(const prim::Slice& p) const {
    const std::int64_t start = p.start.evaluate(bindings);
    return generate([&](Ints index) {
      index[p.axis] = start + index[p.axis] * p.step;
      return x()[index];
    });
  }
  Tensor operator()(const prim::Pad& p) const {
    const std::int64_t before = p.before.evaluate(bindings);
    return generate([&](Ints index) {
      index[p.axis] -= before;
      const bool inside = index[p.axis] >= 0 && index[p.axis] < x().sizes[p.axis];
      return inside ? x()[index] : operands[1]->elements[0];
    });
  }
  Tensor operator()(const prim::Concat& p) const {
    return generate([&](Ints index) {
      auto part = operands.begin();
      for (; index[p.axis] >= (*part)->sizes[p.axis]; ++part)
        index[p.axis] -= (*part)->sizes[p.axis];
      return (**part)[index];
    });
  }
  Tensor operator()(const prim::Windows& p) const {
    return generate([&](Ints index) {
      index[p.axis] = index[p.axis] * p.stride + index[p.axis + 1] * p.dilation;
      index.erase(index.begin() + p.axis + 1);
      return x()[index];
    });
  }

  Tensor operator()(const prim::Gather& p) const {
    return generate([&](const Ints& index) { return x()[indexed(p.follows, index, 1)]; });
  }
  Tensor operator()(const prim::Scatter& p) const {
    Tensor result = x();
    const Tensor& updates = *operands[1];
    each_index(updates.sizes, [&](const Ints& index) {
      Scalar& element = result[indexed(p.follows, index, 2)];
      element = p.combine ? combine(*p.combine, element, updates[index]) : updates[index];
    });
    return result;
  }

  Tensor operator()(const prim::Reduce& p) const {
    Tensor result{sum_type(), sizes,
                  std::vector(count_of(sizes), Scalar::identity(p.fn, sum_type()))};
    each_index(x().sizes, [&](const Ints& index) {
      Ints place = index;
      for (const int axis : p.axes) place[axis] = 0;
      result[place] = combine(p.fn, result[place], x()[index].cast(sum_type()));
    });
    return result.cast(dtype);
  }
  Tensor operator()(const prim::Cumulative& p) const {
    Tensor result = x().cast(sum_type());
    each_index(sizes, [&](const Ints& index) {
      Ints previous = index;
      if (--previous[p.axis] >= 0) result[index] = combine(p.fn, result[previous], result[index]);
    });
    return result.cast(dtype);
  }

  Tensor operator()(const prim::Mix& p) const {
    Tensor result{dtype, sizes, {}};
    each_index(sizes, [&](const Ints& index) {
      double sum = 0;
      each_index(Ints(p.axes, std::ssize(p.matrix[0])), [&](const Ints& from) {
        Ints source = index;
        double weight = 1;
        for (int axis = 0; axis < p.axes; ++axis) {
          source[axis] = from[axis];
          weight *= p.matrix[index[axis]][from[axis]];
        }
        if (weight != 0) sum += weight * x()[source].to_double();
      });
      result.elements.push_back(Scalar::from_double(dtype, sum));
    });
    return result;
  }

  /// `Number` is double, or uint64 for integers, which wrap.
  template <class Number>
  Tensor multiply(const prim::Dot& p, Number (*number)(Scalar)) const {
    std::array<std::vector<Number>, 2> factors;
    for (const int i : {0, 1}) {
      for (const Scalar element : operands[i]->elements) factors.at(i).push_back(number(element));
    }
    const std::span right(operands[1]->sizes);
    const std::int64_t batches = count_of(right.first(p.batch));
    const std::int64_t depth = count_of(right.subspan(p.batch, p.depth));
    const std::int64_t columns = count_of(right.subspan(p.batch + p.depth));
    const std::int64_t rows =
        count_of(std::span(x().sizes).subspan(p.batch, x().sizes.size() - p.batch - p.depth));
    Tensor result{dtype, sizes, {}};
    each_index({batches, rows, columns}, [&](const Ints& at) {
      Number sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) {
        sum += factors[0][(at[0] * rows + at[1]) * depth + k] *
               factors[1][(at[0] * depth + k) * columns + at[2]];
      }
      result.elements.push_back(Scalar::of(dtype, sum));
    });
    return result;
  }
  Tensor operator()(const prim::Dot& p) const {
    if (is_float(dtype)) return multiply<double>(p, [](Scalar s) { return s.to_double(); });
    return multiply<std::uint64_t>(p,
                                   [](Scalar s) { return static_cast<std::uint64_t>(s.to_int()); });
  }

  Tensor operator()(const prim::Custom& /*unused*/) const {
    fail(ErrorKind::unsupported, "only a device can run a custom operator");
  }

  Tensor operator()(const prim::Composite& p) const { return run(*p.body, operands, bindings)[0]; }
};

std::vector<bool> needed_by_outputs(const Graph& graph) {
  std::vector<bool> needed(graph.size());
  for (const ValueId output : graph.outputs()) needed[output] = true;
  for (ValueId id = graph.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const ValueId operand : graph[id].operands) needed[operand] = true;
  }
  return needed;
}

std::vector<Tensor> run(const Graph& graph, std::span<const Tensor* const> inputs,
                        const Bindings& sizes) {
  if (inputs.size() != graph.inputs().size()) {
    fail(ErrorKind::argument, "the graph takes ", graph.inputs().size(), " inputs, not ",
         inputs.size());
  }
  const std::vector<bool> needed = needed_by_outputs(graph);
  std::vector<Tensor> values(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    const Node& node = graph[id];
    Evaluator evaluator{inputs, sizes, {}, node.type.dtype, {}};
    for (const ValueId operand : node.operands) evaluator.operands.push_back(&values[operand]);
    for (const Dim& size : node.type.shape) evaluator.sizes.push_back(size.evaluate(sizes));
    values[id] = std::visit(evaluator, node.primitive);
  }
  std::vector<Tensor> outputs;
  for (const ValueId output : graph.outputs()) outputs.push_back(values[output]);
  return outputs;
}

}  // namespace

std::vector<Literal> interpret(const Graph& graph, std::span<const Literal> inputs,
                               const Bindings& sizes) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  std::vector<const Tensor*> arguments;
  for (const Literal& input : inputs) arguments.push_back(&tensors.emplace_back(Tensor::of(input)));
  std::vector<Literal> outputs;
  for (const Tensor& output : run(graph, arguments, sizes)) {
    outputs.push_back(Literal::of(output.dtype, output.sizes, output.elements));
  }
  return outputs;
}

}  // namespace treadle::reference
