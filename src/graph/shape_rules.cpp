#include <algorithm>

#include "base/error.h"
#include "graph/graph.h"

namespace treadle {
namespace {

/// One overload for each primitive: checks its operands and gives its type.
struct ShapeRules {
  const Primitive& primitive;
  std::span<const TensorType> in;
  Guards& guards;

  template <class... Parts>
  void require(bool condition, const Parts&... fault) const {
    if (condition) return;
    std::vector<std::string> operands;
    for (const TensorType& type : in)
      operands.push_back(cat(type.dtype, guards.example(type.shape)));
    fail(ErrorKind::argument, name_of(primitive), '(', join(operands, ", "), "): ", fault...);
  }
  void expect_operands(std::size_t count) const {
    require(in.size() == count, "expected ", count, " operands");
  }
  /// The first of `count` operands, which must have `axis`.
  TensorType first_with_axis(std::size_t count, int axis) const {
    expect_operands(count);
    require(axis >= 0 && axis < in[0].rank(), "there is no axis ", axis);
    return in[0];
  }
  bool negative(const Dim& size) const { return guards.less(size, 0); }

  TensorType operator()(const prim::Input& p) const { return p.type; }
  TensorType operator()(const prim::Constant& p) const {
    return {p.value.dtype(), p.value.shape()};
  }
  TensorType operator()(const prim::Size& /*unused*/) const { return {DType::i64, {}}; }

  TensorType operator()(const prim::Iota& p) const {
    require(!negative(p.length), "the length is negative");
    return {DType::i64, {p.length}};
  }

  TensorType operator()(const prim::Map& p) const {
    expect_operands(arity(p.fn));
    const DType dtype = in.back().dtype;
    for (std::size_t i = 0; i < in.size(); ++i) {
      const bool condition = p.fn == Fn::select && i == 0;
      require(in[i].dtype == (condition ? DType::boolean : dtype), "the element types do not fit");
      require(guards.equal(in[i].shape, in[0].shape), "the shapes differ");
    }
    require(accepts(p.fn, dtype), "it is not defined on ", dtype);
    return {is_comparison(p.fn) ? DType::boolean : dtype, in[0].shape};
  }

  TensorType operator()(const prim::Cast& p) const {
    expect_operands(1);
    return {p.to, in[0].shape};
  }

  TensorType operator()(const prim::Bitcast& p) const {
    expect_operands(1);
    require(bit_width(p.to) == bit_width(in[0].dtype) && p.to != DType::boolean &&
                in[0].dtype != DType::boolean,
            "its bits cannot be read as ", p.to);
    return {p.to, in[0].shape};
  }

  TensorType operator()(const prim::Reshape& p) const {
    expect_operands(1);
    if (std::ranges::any_of(p.shape, [&](const Dim& size) { return negative(size); }) ||
        !guards.equal(product(p.shape), product(in[0].shape))) {
      require(false, "its elements do not fill the shape ", guards.example(p.shape));
    }
    return {in[0].dtype, p.shape};
  }

  TensorType operator()(const prim::Transpose& p) const {
    expect_operands(1);
    require(std::ssize(p.order) == in[0].rank(), p.order, " is not an order of its axes");
    TensorType result{in[0].dtype, {}};
    for (const int axis : p.order) {
      require(axis >= 0 && axis < in[0].rank() && std::ranges::count(p.order, axis) == 1, p.order,
              " is not an order of its axes");
      result.shape.push_back(in[0].shape[axis]);
    }
    return result;
  }

  TensorType operator()(const prim::Broadcast& p) const {
    expect_operands(1);
    const auto fits = [&](const Dim& from, const Dim& to) {
      return !negative(to) && (from == 1 || guards.equal(from, to) || guards.equal(from, 1));
    };
    if (!std::ranges::equal(in[0].shape, p.shape, fits)) {
      require(false, "it cannot be repeated to the shape ", guards.example(p.shape));
    }
    return {in[0].dtype, p.shape};
  }

  TensorType operator()(const prim::Slice& p) const {
    TensorType result = first_with_axis(1, p.axis);
    const Dim& size = in[0].shape[p.axis];
    const auto exists = [&](const Dim& at) { return !negative(at) && guards.less(at, size); };
    require(guards.equal(p.length, 0) || (!negative(p.length) && exists(p.start) &&
                                          exists(p.start + (p.length - 1) * p.step)),
            "the range is not inside axis ", p.axis);
    result.shape[p.axis] = p.length;
    return result;
  }

  TensorType operator()(const prim::Pad& p) const {
    TensorType result = first_with_axis(2, p.axis);
    require(in[1] == TensorType{result.dtype, {}}, "the filler must be a scalar of the same type");
    require(!negative(p.before) && !negative(p.after), "the padding is negative");
    result.shape[p.axis] += p.before + p.after;
    return result;
  }

  TensorType operator()(const prim::Concat& p) const {
    TensorType result = first_with_axis(std::max<std::size_t>(in.size(), 1), p.axis);
    for (TensorType part : in.subspan(1)) {
      require(part.dtype == result.dtype && part.rank() == result.rank(), "the types differ");
      result.shape[p.axis] += part.shape[p.axis];
      part.shape[p.axis] = result.shape[p.axis];
      require(guards.equal(part.shape, result.shape), "the shapes differ outside axis ", p.axis);
    }
    return result;
  }

  TensorType operator()(const prim::Windows& p) const {
    TensorType result = first_with_axis(1, p.axis);
    require(p.stride > 0 && p.dilation > 0 && guards.less(0, p.size),
            "the size, stride and dilation must be positive");
    const Dim room = in[0].shape[p.axis] - (p.size - 1) * p.dilation - 1;
    result.shape[p.axis] = negative(room) ? 0 : room / p.stride + 1;
    result.shape.insert(result.shape.begin() + p.axis + 1, p.size);
    return result;
  }

  /// Checks `indices` into the first operand, and gives their shape.
  Shape check_indexing(const Axes& follows, std::span<const TensorType> indices) const {
    require(!indices.empty() && std::ssize(follows) == in[0].rank() &&
                std::ranges::count(follows, prim::kIndexed) == std::ssize(indices),
            "each indexed axis needs one index, and there must be one at least");
    const Shape& shape = indices[0].shape;
    for (const TensorType& index : indices) {
      require(is_integer(index.dtype), "indices must be integers");
      require(guards.equal(index.shape, shape), "the indices differ in shape");
    }
    for (int axis = 0; axis < in[0].rank(); ++axis) {
      const int followed = follows[axis];
      require(followed == prim::kIndexed || (followed >= 0 && followed < std::ssize(shape) &&
                                             !guards.less(in[0].shape[axis], shape[followed])),
              "the indices reach past axis ", axis);
    }
    return shape;
  }

  TensorType operator()(const prim::Gather& p) const {
    require(in.size() >= 2, "expected data and indices");
    return {in[0].dtype, check_indexing(p.follows, in.subspan(1))};
  }

  TensorType operator()(const prim::Scatter& p) const {
    require(in.size() >= 3, "expected data, updates and indices");
    require(guards.equal(check_indexing(p.follows, in.subspan(2)), in[1].shape),
            "the updates and the indices differ in shape");
    require(in[0].dtype == in[1].dtype, "the updates have another type than the data");
    if (p.combine) check_reduction(*p.combine);
    return in[0];
  }

  void check_reduction(Fn fn) const {
    const bool reduces = fn == Fn::add || fn == Fn::mul || fn == Fn::min || fn == Fn::max ||
                         fn == Fn::bit_and || fn == Fn::bit_or;
    require(reduces && accepts(fn, in[0].dtype), fn, " cannot combine ", in[0].dtype);
  }

  TensorType operator()(const prim::Reduce& p) const {
    expect_operands(1);
    check_reduction(p.fn);
    TensorType result = in[0];
    int previous = -1;
    for (const int axis : p.axes) {
      require(axis > previous && axis < result.rank(), p.axes, " are not ascending axes of it");
      result.shape[axis] = 1;
      previous = axis;
    }
    return result;
  }

  TensorType operator()(const prim::Cumulative& p) const {
    TensorType result = first_with_axis(1, p.axis);
    check_reduction(p.fn);
    return result;
  }

  TensorType operator()(const prim::Sort& p) const {
    TensorType result = first_with_axis(1, p.axis);
    require(!negative(p.count) && !guards.less(result.shape[p.axis], p.count), "axis ", p.axis,
            " does not have ", guards.example(p.count), " elements");
    result.shape[p.axis] = p.count;
    if (p.positions) result.dtype = DType::i64;
    return result;
  }

  TensorType operator()(const prim::Fourier& p) const {
    TensorType result = first_with_axis(in.size() == 3 ? 3 : 1, p.axis);
    const Dim parts = result.shape.back();
    require(is_float(result.dtype) && p.axis < result.rank() - 1 &&
                (parts == 2 || (p.real && parts == 1)),
            "it needs floats, with pairs along the last axis");
    require(!p.real || !p.inverse, "a real transform goes forwards");
    if (p.real) result.shape[p.axis] = result.shape[p.axis] * parts / 2 + 1;
    result.shape.back() = 2;
    return result;
  }

  TensorType operator()(const prim::Dot& p) const {
    expect_operands(2);
    const std::span<const Dim> left = in[0].shape;
    const std::span<const Dim> right = in[1].shape;
    require(in[0].dtype == in[1].dtype && in[0].dtype != DType::boolean,
            "the factors must be numbers of one type");
    require(
        p.batch >= 0 && p.depth > 0 && p.batch + p.depth <= std::min(in[0].rank(), in[1].rank()),
        "a factor has too few axes");
    require(guards.equal(left.first(p.batch), right.first(p.batch)), "the batch sizes differ");
    require(guards.equal(left.last(p.depth), right.subspan(p.batch, p.depth)),
            "the summed axes differ in size");
    TensorType result{in[0].dtype, {left.begin(), left.end() - p.depth}};
    result.shape.insert(result.shape.end(), right.begin() + p.batch + p.depth, right.end());
    return result;
  }

  TensorType operator()(const prim::Mix& p) const {
    TensorType result = first_with_axis(1, p.axes - 1);
    require(is_float(result.dtype) && !p.matrix.empty(), "it needs floats and a matrix");
    for (int axis = 0; axis < p.axes; ++axis) {
      for (const auto& row : p.matrix) {
        require(in[0].shape[axis] == std::ssize(row), "the matrix does not fit axis ", axis);
      }
      result.shape[axis] = std::ssize(p.matrix);
    }
    return result;
  }

  TensorType operator()(const prim::Stored& /*unused*/) const {
    expect_operands(1);
    return in[0];
  }

  TensorType operator()(const prim::Barrier& /*unused*/) const {
    expect_operands(1);
    return in[0];
  }

  using Types = std::vector<TensorType>;

  void expect_types(std::span<const TensorType> given, std::span<const TensorType> wanted,
                    const char* what) const {
    require(given.size() == wanted.size(), what, " number ", given.size(), ", not ", wanted.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
      require(given[i].dtype == wanted[i].dtype && guards.equal(given[i].shape, wanted[i].shape),
              "of ", what, ", number ", i, " is ", given[i], ", not ", wanted[i]);
    }
  }
  /// The types that `body` gives for `arguments`.
  Types enter(const Graph& body, std::span<const TensorType> arguments) const {
    expect_types(arguments, body.types(body.inputs()), "the body's arguments");
    return body.types(body.outputs());
  }

  TensorType operator()(const prim::Composite& p) const {
    const Types results = enter(*p.body, in);
    require(results.size() == 1, "its body must have one output");
    return results[0];
  }

  TensorType operator()(const prim::Result& p) const {
    expect_operands(1);
    return p.type;
  }

  TensorType operator()(const prim::Call& p) const {
    enter(*p.body, in);
    return {};
  }

  TensorType operator()(const prim::Scan& p) const {
    require(p.constants >= 0 && p.carries >= 0 && p.constants + p.carries <= std::ssize(in),
            "it has too few operands");
    require(!negative(p.length), "the length is negative");
    Types arguments(in.begin(), in.end());
    for (TensorType& sequence : std::span(arguments).subspan(p.constants + p.carries)) {
      require(sequence.rank() > 0 && guards.equal(sequence.shape[0], p.length),
              "each sequence needs a first axis of size ", guards.example(p.length));
      sequence.shape.erase(sequence.shape.begin());
    }
    const Types results = enter(*p.body, arguments);
    require(p.carries <= std::ssize(results), "its body gives too few carries");
    expect_types(std::span(results).first(p.carries), in.subspan(p.constants, p.carries),
                 "the next carries");
    return {};
  }

  TensorType operator()(const prim::While& p) const {
    require(p.constants >= 0 && p.constants <= std::ssize(in), "it has too few operands");
    expect_types(enter(*p.condition, in), Types{{DType::boolean, {}}}, "the condition's results");
    expect_types(enter(*p.body, in), in.subspan(p.constants), "the next carries");
    return {};
  }

  TensorType operator()(const prim::Cond& p) const {
    require(!in.empty() && in[0] == TensorType{DType::i32, {}} && !p.branches.empty(),
            "it needs an int32 scalar and a branch");
    const Types results = enter(*p.branches[0], in.subspan(1));
    for (const Subgraph& branch : std::span(p.branches).subspan(1)) {
      expect_types(enter(*branch, in.subspan(1)), results, "a branch's results");
    }
    return {};
  }

  TensorType operator()(const prim::Stepped& /*unused*/) const { return {}; }
  TensorType operator()(const prim::Custom& /*unused*/) const { return {}; }
  TensorType operator()(const prim::Host& /*unused*/) const { return {}; }
};

}  // namespace

TensorType infer_type(const Primitive& primitive, std::span<const TensorType> operands,
                      Guards& guards) {
  TensorType type = std::visit(ShapeRules{primitive, operands, guards}, primitive);
  // Emptiness is never symbolic, so that passes can see it and indices can divide by any size.
  for (Dim& size : type.shape) {
    if (!size.is_constant() && guards.equal(size, 0)) size = 0;
  }
  return type;
}

}  // namespace treadle
