#include <algorithm>
#include <limits>

#include "onnx/operators.h"
#include "ops/sampling.h"

namespace treadle::onnx {
namespace {

/// The window of a node and how it moves, as its attributes say.
struct Geometry {
  Geometry(const Call& call, const Array& x, Shape sizes)
      : window(std::move(sizes)),
        rank(static_cast<int>(window.size())),
        auto_pad(call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    require(rank > 0 && x.rank() == rank + 2, "a window of shape ", window, " does not fit ",
            x.type());
    sliding.strides = per_axis(call, "strides", rank, 1);
    sliding.dilations = per_axis(call, "dilations", rank, 1);
    const Ints pads = per_axis(call, "pads", 2 * rank, 0);
    sliding.before.assign(pads.begin(), pads.begin() + rank);
    sliding.after.assign(pads.begin() + rank, pads.end());
  }

  /// `count` numbers, whose default is also their least.
  static Ints per_axis(const Call& call, std::string_view name, int count, std::int64_t least) {
    const auto numbers = call.get<Ints>(name, Ints(count, least));
    if (std::ssize(numbers) != count || std::ranges::min(numbers) < least) {
      fail(ErrorKind::model, "its ", name, ' ', numbers, " must be ", count, " numbers from ",
           least, " up");
    }
    return numbers;
  }

  bool pads_itself() const { return auto_pad.starts_with("SAME"); }
  Dim reach(int i) const { return (window[i] - 1) * sliding.dilations[i] + 1; }

  void share_padding(int i, const Dim& total) {
    sliding.before[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    sliding.after[i] = total - sliding.before[i];
  }

  /// Pads so that the window takes `ceil(size / stride)` positions, if the node asks for that.
  void pad_for(const Array& x) {
    for (int i = 0; pads_itself() && i < rank; ++i) {
      const Dim size = x.size(i + 2);
      const Dim last = (ceil_div(size, sliding.strides[i]) - 1) * sliding.strides[i];
      share_padding(i, x.guards().max(last + reach(i) - size, 0));
    }
  }

  Shape window;
  int rank;
  std::string_view auto_pad;
  Sliding sliding;
};

Shape window_of(const Call& call, const Array& weight) {
  const Shape shape = weight.shape();
  const Shape window(shape.begin() + std::min(weight.rank(), 2), shape.end());
  const Shape declared = call.dims(-1, "kernel_shape");
  require(declared.empty() || call.guards().equal(declared, window), "its kernel_shape ", declared,
          " does not fit the weight ", weight.type());
  return window;
}

Array with_bias(const Array& x, const std::optional<Array>& bias) {
  if (!bias) return x;
  require(x.guards().equal(bias->count(), x.size(1)), "the bias ", bias->type(), " does not fit ",
          x.size(1), " channels");
  return x + along(*bias, 1, x.rank());
}

Array transposed_convolution(const Call& call) {
  const Array x = call[0];
  Geometry geometry(call, x, window_of(call, call[1]));
  Sliding& sliding = geometry.sliding;
  const Ints extra = Geometry::per_axis(call, "output_padding", geometry.rank, 0);
  const Ints wanted = call.integers("output_shape");
  require(wanted.empty() || std::ssize(wanted) >= geometry.rank, "its output_shape is too short");
  for (int i = 0; i < geometry.rank; ++i) {
    const Dim whole = (x.size(i + 2) - 1) * sliding.strides[i] + geometry.reach(i) + extra[i];
    if (!wanted.empty() || geometry.pads_itself()) {
      const Dim size = wanted.empty() ? x.size(i + 2) * sliding.strides[i]
                                      : wanted[wanted.size() - geometry.rank + i];
      geometry.share_padding(i, call.guards().max(whole - size, 0));
      sliding.after[i] = whole - size - sliding.before[i];
    }
    sliding.after[i] += -extra[i];
  }
  return with_bias(conv_transpose(x, call[1], sliding, call.integer("group", 1)), call.maybe(2));
}

/// Samples each window at its offsets, and multiplies the samples by the weight.
Array deformable_convolution(const Call& call) {
  const Array x = call[0];
  const Array weight = call[1];
  const Geometry geometry(call, x, window_of(call, weight));
  const int rank = geometry.rank;
  const Sliding& sliding = geometry.sliding;
  const Dim sets = call.integer("offset_group", 1);
  const Dim groups = call.integer("group", 1);

  // Offsets and positions are [batch and set, window..., result...].
  Shape shape{x.size(0) * sets};
  shape.insert(shape.end(), geometry.window.begin(), geometry.window.end());
  Shape result{x.size(0), weight.size(0)};
  for (int i = 0; i < rank; ++i) {
    const Dim room = x.size(i + 2) + sliding.before[i] + sliding.after[i] - geometry.reach(i);
    shape.push_back(result.emplace_back(room / sliding.strides[i] + 1));
  }
  Shape each = shape;
  each.insert(each.begin() + 1 + rank, rank);
  const Array offsets = reshape(widen(call[2]), each);
  Arrays positions;
  for (int i = 0; i < rank; ++i) {
    const auto steps = [&](int axis) {
      return iota(call.graph(), shape[axis], axis, 1 + 2 * rank);
    };
    const Array plain = steps(1 + rank + i) * sliding.strides[i] +
                        steps(1 + i) * sliding.dilations[i] - sliding.before[i];
    positions.push_back(cast(plain, offsets.dtype()) + pick(offsets, 1 + rank, i));
  }
  const Array planes = merge_axes(split_axis(x, 1, {sets, x.size(1) / sets}), 0, 2);
  Array samples = sample_at(planes, positions, Interpolation::Kind::linear, Outside::zeros);
  if (call.has(4)) samples = samples * expand_dims(reshape(call[4], shape), {1});

  const Dim depth = weight.size(1) * product(geometry.window);
  const Array columns =
      reshape(samples, {x.size(0), groups, depth, product(std::span(result).subspan(2))});
  const Array rows = reshape(weight, {groups, weight.size(0) / groups, depth});
  return with_bias(reshape(matmul(rows, columns), result), call.maybe(3));
}

/// A pool's geometry. With ceil_mode, the last window may hang over the padding that was asked for.
struct Pooling : Geometry {
  explicit Pooling(const Call& call) : Geometry(call, call[0], call.dims(-1, "kernel_shape")) {
    const Array x = call[0];
    Guards& guards = call.guards();
    pad_for(x);
    asked = sliding;
    for (int i = 0; call.flag("ceil_mode") && auto_pad == "NOTSET" && i < rank; ++i) {
      const std::int64_t stride = sliding.strides[i];
      const Dim end = sliding.before[i] + x.size(i + 2);
      // No window starts in the padding at the end.
      const Dim last =
          guards.min(ceil_div(end + sliding.after[i] - reach(i), stride), (end - 1) / stride);
      sliding.after[i] = last * stride + reach(i) - end;
      asked.after[i] = guards.min(asked.after[i], sliding.after[i]);
    }
  }

  Sliding asked;
};

/// The row-major position of each element, with the spatial axes reversed if `column_major`.
Array flat_positions(const Array& x, bool column_major) {
  Axes order = axis_range(0, x.rank());
  if (column_major) std::reverse(order.begin() + 2, order.end());
  return transpose(reshape(iota(x.graph(), x.count()), transpose(x, order).shape()), order);
}

Arrays max_pool(const Call& call) {
  const Array x = call[0];
  const Pooling pooling(call);
  const Array result = pool(Fn::max, x, pooling.window, pooling.sliding);
  if (!call.wants(1)) return {result};

  constexpr std::int64_t kNowhere = std::numeric_limits<std::int64_t>::max();
  const Array seen = patches(x, pooling.window, pooling.sliding, 0);
  const Axes window = axis_range(x.rank(), seen.rank());
  const Array places = patches(flat_positions(x, false), pooling.window, pooling.sliding, kNowhere);
  const Array found = equal(seen, expand_dims(result, window)) | is_nan(seen);
  const Array first = min(where(found, places, kNowhere), window);
  if (!call.flag("storage_order")) return {result, first};
  return {result, take(reshape(flat_positions(x, true), {x.count()}), first, 0)};
}

Array max_unpool(const Call& call) {
  const Array x = call[0];
  const Geometry geometry(call, x, call.dims(-1, "kernel_shape"));
  const Sliding& sliding = geometry.sliding;
  Shape shape = x.shape();
  for (int i = 0; i < geometry.rank; ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * sliding.strides[i] + geometry.reach(i) - sliding.before[i] -
                   sliding.after[i];
  }
  if (call.has(2)) shape = call.dims(2);
  const Array zeros = full(call.graph(), {x.dtype(), {product(shape)}}, 0);
  return reshape(put_along_axis(zeros, reshape(call[1], {x.count()}), reshape(x, {x.count()}), 0),
                 shape);
}

/// The p-norm of the first input, over what `add_up` sums.
Array norm(const Call& call, const std::function<Array(const Array&)>& add_up) {
  const auto order = static_cast<double>(call.integer("p", 2));
  return cast(power(add_up(power(abs(widen(call[0])), order)), 1 / order), call[0].dtype());
}

Axes space_of(const Array& x) { return axis_range(2, x.rank()); }

/// Adds blocks back into the image from which `patches` would take them.
Array blocks_to_image(const Call& call) {
  const Array blocks = call[0];
  const Shape image = call.dims(1);
  Shape plane{1, 1};
  plane.insert(plane.end(), image.begin(), image.end());
  const Array positions = reshape(iota(call.graph(), product(image)), plane);
  const Geometry geometry(call, positions, call.dims(2));
  // Padding lands in a spare element at the end.
  Array places = patches(positions, geometry.window, geometry.sliding, product(image));
  const Dim size = product(geometry.window);
  places =
      reshape(swap_axes(reshape(places, {places.count() / size, size}), 0, 1), {places.count()});

  plane[0] = blocks.size(0);
  plane[1] = blocks.size(1) / size;
  const Array updates = reshape(blocks, {plane[0], plane[1], places.count()});
  const Array zeros =
      full(call.graph(), {blocks.dtype(), {plane[0], plane[1], product(image) + 1}}, 0);
  const Array sums =
      put_along_axis(zeros, broadcast_to(places, updates.shape()), updates, 2, Fn::add);
  return reshape(slice(sums, 2, 0, product(image)), plane);
}

}  // namespace

Array convolve(const Call& call, const Array& x, const Array& weight,
               const std::optional<Array>& bias) {
  Geometry geometry(call, x, window_of(call, weight));
  geometry.pad_for(x);
  const Array result = conv(x, weight, geometry.sliding, call.integer("group", 1));
  for (const int axis : space_of(x)) {
    require(result.size(axis) != 0 || x.count() == 0, "a window of shape ", geometry.window,
            " is larger than the padded input of shape ", call.guards().example(x.shape()));
  }
  return with_bias(result, bias);
}

Operators convolution_operators() {
  return {
      {"AveragePool",
       [](const Call& call) {
         const Pooling pooling(call);
         return average_pool(call[0], pooling.window, pooling.sliding,
                             call.flag("count_include_pad") ? pooling.asked : Sliding());
       }},
      {"Col2Im", blocks_to_image},
      {"Conv", [](const Call& call) { return convolve(call, call[0], call[1], call.maybe(2)); }},
      {"ConvTranspose", transposed_convolution},
      {"DeformConv", deformable_convolution},
      {"GlobalAveragePool",
       [](const Call& call) { return mean(call[0], space_of(call[0]), kKeepDims); }},
      {"GlobalLpPool",
       [](const Call& call) {
         return norm(call, [](const Array& x) { return sum(x, space_of(x), kKeepDims); });
       }},
      {"GlobalMaxPool",
       [](const Call& call) { return max(call[0], space_of(call[0]), kKeepDims); }},
      {"LpPool",
       [](const Call& call) {
         const Pooling pooling(call);
         return norm(call, [&](const Array& x) {
           return pool(Fn::add, x, pooling.window, pooling.sliding);
         });
       }},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace treadle::onnx
