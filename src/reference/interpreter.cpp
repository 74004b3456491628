#include "reference/interpreter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <functional>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "graph/subgraphs.h"
#include "treadle/host_function.h"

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
  std::vector<Tensor> results;  ///< Those of a node that has several.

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
  Tensor operator()(const prim::Bitcast& p) const {
    return generate([&](const Ints& index) { return Scalar{p.to, x()[index].bits}; });
  }
  Tensor operator()(const prim::Stored& /*p*/) const { return x(); }
  Tensor operator()(const prim::Barrier& /*p*/) const { return x(); }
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

  Tensor operator()(const prim::Sort& p) const {
    const auto less = [](Scalar a, Scalar b) {
      if (!is_float(a.dtype)) return is_signed(a.dtype) ? a.to_int() < b.to_int() : a.bits < b.bits;
      return !std::isnan(a.to_double()) && !(a.to_double() >= b.to_double());
    };
    Tensor result{dtype, sizes, std::vector<Scalar>(count_of(sizes))};
    Ints rows = sizes;
    rows[p.axis] = 1;
    each_index(rows, [&](Ints index) {
      std::vector<std::pair<Scalar, std::int64_t>> row;
      for (std::int64_t& i = index[p.axis]; i < x().sizes[p.axis]; ++i)
        row.emplace_back(x()[index], i);
      std::ranges::stable_sort(row, [&](const auto& a, const auto& b) {
        return p.descending ? less(b.first, a.first) : less(a.first, b.first);
      });
      for (std::int64_t& i = index[p.axis] = 0; i < sizes[p.axis]; ++i) {
        result[index] = p.positions ? Scalar::of(dtype, row[i].second) : row[i].first;
      }
    });
    return result;
  }

  Tensor operator()(const prim::Fourier& p) const {
    const std::int64_t samples = p.real ? x().sizes.back() : 1;  // At each position.
    const std::int64_t n = x().sizes[p.axis] * samples;
    const double turn = (p.inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(n);
    return generate([&](const Ints& index) {
      std::complex<double> sum;
      Ints re = index;
      Ints im = index;
      re.back() = 0;
      im.back() = 1;
      for (std::int64_t j = 0; j < n; ++j) {
        re[p.axis] = im[p.axis] = j / samples;
        re.back() = j % samples;
        sum += std::complex(x()[re].to_double(), p.real ? 0 : x()[im].to_double()) *
               std::polar(1.0, turn * static_cast<double>(j * index[p.axis] % n));
      }
      return Scalar::from_double(dtype, index.back() == 0 ? sum.real() : sum.imag());
    });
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

  Tensor operator()(const prim::Stepped& /*unused*/) const { bug("a kernel has no reference"); }

  Tensor operator()(const prim::Host& p) const {
    std::vector<Tensor> all = copies(0);
    for (const TensorType& type : p.results) {
      const Ints shape = evaluate(type.shape, bindings);
      all.push_back({type.dtype, shape, std::vector<Scalar>(count_of(shape), Scalar{type.dtype})});
    }
    std::vector<std::vector<std::byte>> memory;
    std::vector<HostTensor> lent;
    for (const Tensor& tensor : all) {
      const Literal value = Literal::of(tensor.dtype, tensor.sizes, tensor.elements);
      memory.emplace_back(value.bytes().begin(), value.bytes().end());
      lent.push_back({tensor.dtype, tensor.sizes, memory.back().data()});
    }
    p.function->call(HostTensors(lent).first(operands.size()),
                     HostTensors(lent).subspan(operands.size()));
    std::vector<Tensor> results;
    for (std::size_t i = operands.size(); i < all.size(); ++i) {
      results.push_back(Tensor::of({all[i].dtype, all[i].sizes, std::move(memory[i])}));
    }
    return {.results = results};
  }

  Tensor operator()(const prim::Composite& p) const { return run(*p.body, operands, bindings)[0]; }
  Tensor operator()(const prim::Result& p) const { return x().results[p.number]; }
  Tensor operator()(const prim::Call& p) const {
    return {.results = run(*p.body, operands, bindings)};
  }
  Tensor operator()(const prim::Cond& p) const {
    const auto number =
        std::clamp<std::int64_t>(x().elements[0].to_int(), 0, std::ssize(p.branches) - 1);
    return {.results = run(*p.branches[number], std::span(operands).subspan(1), bindings)};
  }

  /// Copies of the operands from `first` on.
  std::vector<Tensor> copies(int first) const {
    std::vector<Tensor> tensors;
    for (const Tensor* operand : std::span(operands).subspan(first)) tensors.push_back(*operand);
    return tensors;
  }
  /// Runs `body` on the first `constants` operands, and then on `rest`.
  std::vector<Tensor> step(const Graph& body, int constants,
                           const std::vector<Tensor>& rest) const {
    std::vector<const Tensor*> arguments(operands.begin(), operands.begin() + constants);
    for (const Tensor& tensor : rest) arguments.push_back(&tensor);
    return run(body, arguments, bindings);
  }

  Tensor operator()(const prim::While& p) const {
    std::vector<Tensor> carries = copies(p.constants);
    while (step(*p.condition, p.constants, carries)[0].elements[0].to_int() != 0) {
      carries = step(*p.body, p.constants, carries);
    }
    return {.results = carries};
  }

  Tensor operator()(const prim::Scan& p) const {
    std::vector<Tensor> results = copies(p.constants);
    results.resize(p.carries);
    const std::vector<TensorType> types = result_types(p);
    for (const TensorType& type : std::span(types).subspan(p.carries)) {
      const Ints stacked = evaluate(type.shape, bindings);
      results.push_back({type.dtype, stacked, std::vector<Scalar>(count_of(stacked))});
    }
    const std::int64_t length = p.length.evaluate(bindings);
    for (std::int64_t done = 0; done < length; ++done) {
      const std::int64_t position = p.reverse ? length - 1 - done : done;
      std::vector<Tensor> arguments(results.begin(), results.begin() + p.carries);
      for (const Tensor* sequence : std::span(operands).subspan(p.constants + p.carries)) {
        const std::int64_t count = std::ssize(sequence->elements) / length;
        const auto first = sequence->elements.begin() + position * count;
        arguments.push_back({sequence->dtype,
                             {sequence->sizes.begin() + 1, sequence->sizes.end()},
                             {first, first + count}});
      }
      const std::vector<Tensor> next = step(*p.body, p.constants, arguments);
      std::copy_n(next.begin(), p.carries, results.begin());
      for (std::size_t i = p.carries; i < next.size(); ++i) {
        std::ranges::copy(next[i].elements,
                          results[i].elements.begin() + position * std::ssize(next[i].elements));
      }
    }
    return {.results = results};
  }
};

std::vector<Tensor> run(const Graph& graph, std::span<const Tensor* const> inputs,
                        const Bindings& sizes) {
  if (inputs.size() != graph.inputs().size()) {
    fail(ErrorKind::argument, "the graph takes ", graph.inputs().size(), " inputs, not ",
         inputs.size());
  }
  const std::vector<bool> needed = find_live(graph);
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
