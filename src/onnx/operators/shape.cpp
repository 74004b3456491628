#include <algorithm>
#include <cmath>

#include "onnx/narrow.h"

namespace treadle::onnx {
namespace {

/// Models say "to the end" with the extremes of int64, which would overflow in arithmetic.
Dim tamed(const Dim& bound) {
  constexpr std::int64_t kFar = std::int64_t{1} << 60;
  return bound.is_constant() ? std::clamp(bound.value(), -kFar, kFar) : bound;
}

/// A bound of a slice of `size` elements, counted from the front and clamped to [low, high].
Dim clamped(const Dim& given, const Dim& size, const Dim& low, const Dim& high, Guards& guards) {
  const Dim bound = tamed(given);
  return guards.less(bound, 0) ? guards.min(guards.max(bound + size, low), high)
                               : guards.min(bound, high);
}

Value constant_value(const Call& call) {
  Graph& graph = call.graph();
  if (const auto* x = call.find<double>("value_float"))
    return constant(graph, Scalar::of(DType::f32, *x));
  if (const auto* x = call.find<std::int64_t>("value_int"))
    return constant(graph, Scalar::of(DType::i64, *x));
  if (const auto* x = call.find<std::vector<double>>("value_floats"))
    return vector_of(call, DType::f32, *x);
  if (const auto* x = call.find<Ints>("value_ints")) return vector_of(call, DType::i64, *x);
  if (call.find("value_string") != nullptr || call.find("value_strings") != nullptr) {
    fail(ErrorKind::unsupported, "strings are not supported");
  }
  const auto* sparse = call.find<Literal>("sparse_value");
  return constant_of(graph, sparse != nullptr ? *sparse : call.get<Literal>("value"));
}

Value constant_of_shape(const Call& call) {
  const auto value = call.get<Literal>("value", Literal::of(Scalar::of(DType::f32, 0)));
  require(value.count() == 1, "its value must be a single number");
  const Values element{constant_of(call.graph(), value)};
  return holding(broadcast_to(reshape(call.with(element).held(0), {}), call.dims(0)),
                 value.dtype());
}

Array shape_of(const Call& call) {
  const Shape shape = call[0].shape();
  const auto bound = [&](std::string_view name, std::int64_t otherwise) {
    const int rank = call[0].rank();
    return clamped(call.integer(name, otherwise), rank, 0, rank, call.guards()).value();
  };
  const std::int64_t start = bound("start", 0);
  const std::int64_t end = std::max(start, bound("end", std::ssize(shape)));
  return from_sizes(call.graph(), {shape.begin() + start, shape.begin() + end});
}

/// The length of a range whose ends may be further apart than an i64 can say.
std::int64_t steps_between(std::int64_t start, std::int64_t limit, std::int64_t step) {
  if (step > 0 ? start >= limit : start <= limit) return 0;
  const auto distance = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t count = (distance(start, limit) - 1) / distance(step, 0) + 1;
  return static_cast<std::int64_t>(std::min(count, std::uint64_t{1} << 62U));
}

Array range(const Call& call) {
  const Array first = reshape(call[0], {});
  const Array delta = reshape(call[2], {});
  const auto number = [&](int input) { return whole_number(call.fold(input).elements.at(0)); };
  require(call[1].count() == 1 && number(2) != 0,
          "it takes three numbers, and a step other than 0");
  Guards& guards = call.guards();
  const auto start = number(0);
  const auto limit = number(1);
  const auto step = number(2);
  Dim length;
  if (start && limit && step && start->is_constant() && limit->is_constant() &&
      step->is_constant()) {
    length = steps_between(start->value(), limit->value(), step->value());
  } else if (start && limit && step) {
    length = guards.less(*step, 0) ? ceil_div(*start - *limit, -*step)
                                   : ceil_div(*limit - *start, *step);
  } else {
    const double steps = std::ceil((call.reals(1)[0] - call.reals(0)[0]) / call.reals(2)[0]);
    length = Scalar::of(DType::i64, steps).to_int();
  }
  Array result = cast(iota(call.graph(), guards.max(length, 0)), compute_type(first.dtype()));
  if (step != 1) result = result * widen(delta);
  if (start != 0) result = result + widen(first);
  return cast(result, first.dtype());
}

Array reshape_to(const Call& call) {
  const Array x = call[0];
  Guards& guards = call.guards();
  Shape shape = call.dims(1);
  Dim* inferred = nullptr;
  Dim known = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& size = shape[axis];
    if (inferred == nullptr && guards.equal(size, -1)) {
      inferred = &size;
      continue;
    }
    if (!call.flag("allowzero") && guards.equal(size, 0)) size = x.size(axis);
    known *= size;
  }
  if (inferred != nullptr) {
    require(guards.less(0, known) && guards.equal(x.count() % known, 0), "a tensor of shape ",
            guards.example(x.shape()), " cannot take the shape ", guards.example(shape));
    *inferred = x.count() / known;
  }
  return reshape(x, shape);
}

Array flatten_at(const Call& call) {
  const Array x = call[0];
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1);
  const Shape shape = x.shape();
  return reshape(x,
                 {product(std::span(shape).first(axis)), product(std::span(shape).subspan(axis))});
}

Array squeeze_axes(const Call& call) {
  const Array x = call[0];
  Axes axes = call.axes(1, x.rank());
  if (axes.empty()) {
    axes = axis_range(0, x.rank());
    std::erase_if(axes, [&](int axis) { return !call.guards().equal(x.size(axis), 1); });
  }
  return squeeze(x, axes);
}

Array unsqueeze(const Call& call) {
  const std::size_t added = call.dims(1, "axes").size();
  require(added > 0 || call.has(1), "it needs axes");
  require(added <= kMaxRank, "it adds more than ", kMaxRank, " axes");
  return expand_dims(call[0], call.axes(1, call[0].rank() + static_cast<int>(added)));
}

Array permute(const Call& call) {
  Axes order = call.axes(-1, call[0].rank(), "perm");
  if (order.empty()) {
    order = axis_range(0, call[0].rank());
    std::ranges::reverse(order);
  }
  return transpose(call[0], order);
}

Array slice_axes(const Call& call) {
  Array x = call[0];
  Guards& guards = call.guards();
  const Shape starts = call.dims(1, "starts");
  const Shape ends = call.dims(2, "ends");
  const Shape steps = call.has(4) ? call.dims(4) : Shape(starts.size(), 1);
  Axes axes = call.axes(3, x.rank());
  if (axes.empty()) axes = axis_range(0, static_cast<int>(starts.size()));
  require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "its starts, ends, axes and steps differ in length");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim size = x.size(axes[i]);
    const std::int64_t step = guards.pin(tamed(steps[i]));
    require(step != 0, "a step is 0");
    const Dim high = step > 0 ? size : size - 1;
    const Dim start = clamped(starts[i], size, 0, high, guards);
    const Dim end = clamped(ends[i], size, step > 0 ? 0 : -1, high, guards);
    const Dim length = ceil_div(step > 0 ? end - start : start - end, std::abs(step));
    x = slice(x, axes[i], start, guards.max(length, 0), step);
  }
  return x;
}

Arrays split_evenly_or_by_sizes(const Call& call) {
  const Array x = call[0];
  const int axis = call.axis(x.rank(), 0);
  Shape sizes = call.dims(1, "split");
  if (sizes.empty()) {
    const int count = call.output_count();
    const Dim size = x.size(axis);
    require(call.integer("num_outputs", count) == count,
            "num_outputs is not its number of outputs");
    const Dim each = ceil_div(size, count);
    const bool runs_out = call.guards().less(size, each * (count - 1));
    for (Dim left = size; std::ssize(sizes) < count; left += -sizes.back()) {
      const bool last = std::ssize(sizes) == count - 1;
      sizes.push_back(last || (runs_out && call.guards().less(left, each)) ? left : each);
    }
  }
  return split(x, axis, sizes);
}

Array concat(const Call& call) {
  Arrays parts = call.arrays();
  const int axis = call.axis(parts[0].rank());
  const Array first = parts[0];
  std::erase_if(parts, [&](const Array& part) { return part.size(axis) == 0; });
  return parts.empty() ? first : concatenate(parts, axis);
}

Array pad_axes(const Call& call) {
  Array x = call[0];
  const Shape pads = call.dims(1, "pads");
  const Axes axes = call.has(3) ? call.axes(3, x.rank()) : axis_range(0, x.rank());
  require(pads.size() == 2 * axes.size(), "it needs two pads for each of ", axes.size(), " axes");
  const std::string_view mode = call.choice("mode", {"constant", "edge", "reflect", "wrap"});
  const Border mirror_or_wrap = mode == "reflect" ? Border::reflect : Border::wrap;
  const bool has_value = call.has(2) && call[2].count() != 0;
  const Operand value = has_value ? Operand(reshape(call[2], {})) : call.real("value", 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim& after = pads[axes.size() + i];
    x = mode == "constant"
            ? pad(x, axes[i], pads[i], after, value)
            : pad(x, axes[i], pads[i], after, mode == "edge" ? Border::edge : mirror_or_wrap);
  }
  return x;
}

Array center_crop_pad(const Call& call) {
  Array x = call[0];
  const Shape sizes = call.dims(1);
  Axes axes = call.axes(-1, x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  require(sizes.size() == axes.size(), "it needs a size for each of ", axes.size(), " axes");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.size(axes[i]);
    const Dim before = call.guards().less(growth, 0) ? -(-growth / 2) : growth / 2;
    x = pad(x, axes[i], before, growth - before);
  }
  return x;
}

Array depth_to_space(const Call& call) {
  const Array x = call[0];
  const Dim block = call.integer("blocksize");
  require(x.rank() == 4, "it takes a tensor with 4 axes");
  const Dim channels = x.size(1) / (block * block);
  const Array moved =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(split_axis(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
          : transpose(split_axis(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(moved, {x.size(0), channels, x.size(2) * block, x.size(3) * block});
}

Array space_to_depth(const Call& call) {
  const Array x = call[0];
  const Dim block = call.integer("blocksize");
  require(x.rank() == 4, "it takes a tensor with 4 axes");
  const Array blocks =
      reshape(x, {x.size(0), x.size(1), x.size(2) / block, block, x.size(3) / block, block});
  const bool depth_last = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  return merge_axes(transpose(blocks, depth_last ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}),
                    1, 4);
}

/// How far right of the main diagonal each element of the last two axes of `x` lies.
Array diagonal_offsets(const Array& x) {
  return iota(x.graph(), x.size(-1)) - iota(x.graph(), x.size(-2), 0, 2);
}

Array triangle(const Call& call) {
  const Array offsets = diagonal_offsets(call[0]);
  const Operand limit = call.has(1) ? Operand(reshape(call[1], {})) : 0;
  return where(call.flag("upper", true) ? offsets >= limit : offsets <= limit, call[0], 0);
}

}  // namespace

Arrays split(const Array& x, int axis, const Shape& sizes) {
  Arrays parts;
  Dim start;
  for (const Dim& size : sizes) {
    parts.push_back(slice(x, axis, start, size));
    start += size;
  }
  Guards& guards = x.guards();
  require(guards.equal(start, x.size(axis)), "parts of sizes ", guards.example(sizes),
          " do not make up axis ", axis, " of shape ", guards.example(x.shape()));
  return parts;
}

Operators shape_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat},
      {"Constant", [](const Call& call) { return Values{constant_value(call)}; }},
      {"ConstantOfShape", [](const Call& call) { return Values{constant_of_shape(call)}; }},
      {"DepthToSpace", depth_to_space},
      {"Expand",
       [](const Call& call) {
         return broadcast_to(call[0],
                             broadcast_shapes(call[0].shape(), call.dims(1), call.guards()));
       }},
      {"EyeLike",
       [](const Call& call) {
         return cast(equal(diagonal_offsets(call[0]), call.integer("k", 0)),
                     call.dtype("dtype", call[0].dtype()));
       }},
      {"Flatten", flatten_at},
      {"Pad", pad_axes},
      {"Range", range},
      {"Reshape", reshape_to},
      {"Shape", shape_of},
      {"Size",
       [](const Call& call) { return Operand(call[0].count()).in(call.graph(), DType::i64); }},
      {"Slice", slice_axes},
      {"SpaceToDepth", space_to_depth},
      {"Split", split_evenly_or_by_sizes},
      {"Squeeze", squeeze_axes},
      {"Tile", [](const Call& call) { return tile(call[0], call.dims(1)); }},
      {"Transpose", permute},
      {"Trilu", triangle},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace treadle::onnx
