#include "ops/convolution.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/linalg.h"
#include "ops/reductions.h"
#include "ops/rules.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

/// Checks `sliding` against the spatial axes of `x`, and fills in the defaults.
Sliding completed(Sliding sliding, const Array& x, std::size_t window_rank) {
  if (std::cmp_not_equal(x.rank(), window_rank + 2)) {
    fail(ErrorKind::argument, "a window with ", window_rank, " axes does not fit ", x.type());
  }
  const auto complete = [&](auto& values, std::string_view name, int otherwise) {
    if (values.empty()) values.resize(window_rank, otherwise);
    if (values.size() != window_rank) {
      fail(ErrorKind::argument, name, " ", values, " do not fit ", window_rank, " spatial axes");
    }
  };
  complete(sliding.strides, "strides", 1);
  complete(sliding.dilations, "dilations", 1);
  complete(sliding.before, "pads", 0);
  complete(sliding.after, "pads", 0);
  for (std::size_t i = 0; i < window_rank; ++i) {
    if (sliding.strides[i] < 1 || sliding.dilations[i] < 1) {
      fail(ErrorKind::argument, "strides ", sliding.strides, " and dilations ", sliding.dilations,
           " must be positive");
    }
  }
  return sliding;
}

Shape window_of(const Array& weight) {
  if (weight.rank() < 3) fail(ErrorKind::argument, "the weight ", weight.type(), " has no window");
  const Shape shape = weight.shape();
  return {shape.begin() + 2, shape.end()};
}

/// Replaces the spatial axes, which begin at `first`, by [positions..., window...].
Array slide(Array x, int first, const Shape& window, const Sliding& sliding, const Operand& fill) {
  const int rank = static_cast<int>(window.size());
  for (int i = 0; i < rank; ++i) x = pad(x, first + i, sliding.before[i], sliding.after[i], fill);
  for (int i = 0; i < rank; ++i) {
    x = windows(x, first + 2 * i, window[i], sliding.strides[i], sliding.dilations[i]);
  }
  Axes order = axis_range(0, x.rank());
  for (int i = 0; i < rank; ++i) {
    order[first + i] = first + 2 * i;
    order[first + rank + i] = first + 2 * i + 1;
  }
  return transpose(x, order);
}

bool is_depthwise(const Array& weight, std::int64_t groups) {
  return groups > 1 && weight.size(1) == 1 && weight.size(0) == groups;
}

/// Works with channels last, so that neighbouring convolutions agree on a layout that suits them.
Array convolve(const Array& x, const Array& weight, const Sliding& sliding, std::int64_t groups) {
  const int rank = x.rank() - 2;
  // [batch, positions..., window..., channels] and [window..., channels / groups, outputs]
  const Array seen = slide(move_axis(x, 1, -1), 1, window_of(weight), sliding, 0);
  Axes order = axis_range(2, rank + 2);
  order.insert(order.end(), {1, 0});
  const Array filter = transpose(weight, order);

  if (groups == 1) return move_axis(dot(seen, filter, 0, rank + 1), -1, 1);
  if (is_depthwise(weight, groups)) {
    const Array products = widen(seen) * widen(squeeze(filter, {-2}));
    return move_axis(cast(sum(products, axis_range(rank + 1, 2 * rank + 1)), x.dtype()), -1, 1);
  }
  const auto grouped = [&](const Array& a) {
    return move_axis(split_axis(a, -1, {groups, a.size(-1) / groups}), -2, 0);
  };
  const Array result = move_axis(dot(grouped(seen), grouped(filter), 1, rank + 1), 0, -2);
  return move_axis(merge_axes(result, rank + 1, rank + 3), -1, 1);
}

void check_channels(const Array& x, const Array& weight, std::int64_t groups, const Dim& expected) {
  Guards& guards = x.guards();
  if (groups < 1 || !guards.equal(x.size(1), expected) ||
      !guards.equal(weight.size(0) % groups, 0)) {
    fail(ErrorKind::argument, "the weight ", weight.type(), " in ", groups,
         " groups does not fit the channels of ", x.type());
  }
}

/// Pads `axis` to whole strides, then splits it into [tap, phase], with the taps reversed.
Array into_phases(const Array& weight, int axis, std::int64_t stride) {
  const Dim taps = ceil_div(weight.size(axis), stride);
  const Array padded = pad(weight, axis, 0, taps * stride - weight.size(axis));
  return flip(split_axis(padded, axis, {taps, stride}), axis);
}

/// Convolves by a filter of [group, phase..., output, input, tap...], which gives [batch, group,
/// phase..., output, position...]. Along each axis, the first tap is padding in all but the first
/// `full` phases. It is skipped, since zero times a NaN or an infinity would spread that.
Array convolve_phases(const Array& x, const Array& filter, Sliding sliding, const Ints& full,
                      int axis = 0) {
  const int rank = x.rank() - 2;
  if (axis == rank) {
    const Shape shape = filter.shape();
    const Array result = conv(x, merge_axes(filter, 0, rank + 2), sliding, shape[0].value());
    return split_axis(result, 1, {shape.begin(), shape.begin() + rank + 2});
  }
  const Array early =
      convolve_phases(x, slice(filter, 1 + axis, 0, full[axis]), sliding, full, axis + 1);
  const Dim rest = filter.size(1 + axis) - full[axis];
  const int taps = rank + 3 + axis;
  if (rest == 0 || filter.size(taps) == 1) return pad(early, 2 + axis, 0, rest);
  const Array shorter = pad(slice(filter, 1 + axis, full[axis], rest), taps, -1, 0);
  sliding.before[axis] += -1;
  return concatenate({early, convolve_phases(x, shorter, sliding, full, axis + 1)}, 2 + axis);
}

/// Exchanges the inputs and outputs within each group, and reverses the window.
Array mirrored(const Array& weight, std::int64_t groups) {
  const Array grouped = split_axis(weight, 0, {groups, weight.size(0) / groups});
  Array filter = merge_axes(swap_axes(grouped, 1, 2), 0, 2);
  for (int axis = 2; axis < filter.rank(); ++axis) filter = flip(filter, axis);
  return filter;
}

/// A dilated window has gaps in its phases, so this spreads the image instead.
Array dilated_transpose(Array x, const Array& weight, Sliding sliding, std::int64_t groups) {
  for (int i = 0; i < x.rank() - 2; ++i) {
    const Dim reach = (weight.size(i + 2) - 1) * sliding.dilations[i];
    x = dilate(x, i + 2, std::exchange(sliding.strides[i], 1) - 1);
    sliding.before[i] = reach - sliding.before[i];
    sliding.after[i] = reach - sliding.after[i];
  }
  return conv(x, mirrored(weight, groups), sliding, groups);
}

/// The transpose of `conv` for an image of `shape`. It is a convolution again, so that no array
/// with an element for each place in each window is ever made.
Array image_cotangent(const Array& cotangent, const Array& weight, const Shape& shape,
                      Sliding sliding, std::int64_t groups) {
  const bool strided = std::ranges::max(sliding.strides) > 1;
  for (int i = 0; i < weight.rank() - 2; ++i) {
    const Dim reach = (weight.size(i + 2) - 1) * sliding.dilations[i];
    const Dim whole = (cotangent.size(i + 2) - 1) * sliding.strides[i] + reach + 1;
    sliding.after[i] = whole - sliding.before[i] - shape[i + 2];
    if (strided) continue;
    sliding.before[i] = reach - sliding.before[i];
    sliding.after[i] = reach - sliding.after[i];
  }
  return reshape(strided ? conv_transpose(cotangent, weight, sliding, groups)
                         : conv(cotangent, mirrored(weight, groups), sliding, groups),
                 shape);
}

CallRules conv_rules(const Array& x, const Array& weight, const Sliding& sliding,
                     std::int64_t groups) {
  const auto jvp = [](const Arrays& in, const Tangents& t, const Itself& itself) {
    const Arrays results = itself(in);
    Tangent total;
    if (t[0]) total = itself({t[0].value(), in[1]})[0];
    if (t[1]) total = add_tangents(total, itself({in[0], t[1].value()})[0]);
    return Dual{results, {total}};
  };
  // The body gives the weight's cotangent as one product, and a depthwise image's as a short sum.
  const auto transpose = [=, shape = x.shape(), depthwise = is_depthwise(weight, groups)](
                             const Knowns& in, const Tangents& cotangents) -> Tangents {
    const Array& cotangent = cotangents[0].value();
    if (!in[1] || depthwise || cotangent.count() == 0 || product(shape) == 0) return {};
    return {image_cotangent(cotangent, in[1].value(), shape, sliding, groups), std::nullopt};
  };
  const auto batch = [=](const Batch& in) -> std::optional<Arrays> {
    if (in[1].batched) return std::nullopt;
    const Array& images = in[0].array;
    const Array result = conv(merge_axes(images, 0, 2), in[1].array, sliding, groups);
    return Arrays{split_axis(result, 0, {images.size(0), images.size(1)})};
  };
  return {jvp, transpose, batch};
}

/// The tangent of `result`, the extremes of the windows `seen`: that of the first one to reach it.
Array first_winners(const Array& seen, const Array& result, const Array& tangents) {
  const Axes places = axis_range(result.rank(), seen.rank());
  const Shape shape = seen.shape();
  const Shape window(shape.begin() + result.rank(), shape.end());
  const Array numbers = cast(reshape(iota(seen.graph(), product(window)), window), DType::i32);
  const Array first = min(where(equal(seen, expand_dims(result, places)), numbers, product(window)),
                          places, kKeepDims);
  return sum(where(equal(numbers, first), tangents, 0), places);
}

}  // namespace

Array conv(const Array& x, const Array& weight, Sliding sliding, std::int64_t groups) {
  sliding = completed(std::move(sliding), x, window_of(weight).size());
  check_channels(x, weight, groups, weight.size(1) * groups);
  // Attributes are plain numbers, so padding that follows a symbolic size stays outside.
  Array padded = x;
  for (int i = 0; i < x.rank() - 2; ++i) {
    if (sliding.before[i].is_constant() && sliding.after[i].is_constant()) continue;
    padded =
        pad(padded, i + 2, std::exchange(sliding.before[i], 0), std::exchange(sliding.after[i], 0));
  }
  Ints pads;
  for (const Dim& width : sliding.before) pads.push_back(width.value());
  for (const Dim& width : sliding.after) pads.push_back(width.value());
  const Array result = composite(
      "conv", {padded, weight},
      {{"strides", sliding.strides},
       {"dilations", sliding.dilations},
       {"pads", pads},
       {"groups", groups}},
      [&](const Array& x, const Array& weight) { return convolve(x, weight, sliding, groups); });
  return with_rules(result, conv_rules(padded, weight, sliding, groups));
}

// Outputs whose positions are equal modulo the stride use the same taps, so each such phase is a
// plain convolution. Those with equally many taps are channels of one, which are then interleaved.
Array conv_transpose(const Array& x, const Array& weight, Sliding sliding, std::int64_t groups) {
  const Shape window = window_of(weight);
  const int rank = static_cast<int>(window.size());
  sliding = completed(std::move(sliding), x, rank);
  check_channels(x, weight, groups, weight.size(0));
  if (std::ranges::max(sliding.dilations) > 1) return dilated_transpose(x, weight, sliding, groups);

  // From [group, input, output, (tap, phase)...] to [group, phase..., output, input, tap...].
  Array filter = split_axis(weight, 0, {groups, weight.size(0) / groups});
  Axes phases{0};
  Axes taps{2, 1};
  Shape overlap;
  Ints full;
  for (int i = 0; i < rank; ++i) {
    filter = into_phases(filter, 3 + 2 * i, sliding.strides[i]);
    taps.push_back(3 + 2 * i);
    phases.push_back(4 + 2 * i);
    overlap.push_back(filter.size(3 + 2 * i) - 1);
    full.push_back((x.guards().pin(window[i]) - 1) % sliding.strides[i] + 1);
  }
  phases.insert(phases.end(), taps.begin(), taps.end());
  Array result =
      convolve_phases(x, transpose(filter, phases), {.before = overlap, .after = overlap}, full);

  // From [batch, group, phase..., output, position...] to [batch, group, output, (position,
  // phase)...].
  Axes order{0, 1, rank + 2};
  for (int i = 0; i < rank; ++i) order.insert(order.end(), {rank + 3 + i, 2 + i});
  result = merge_axes(transpose(result, order), 1, 3);
  for (int i = 0; i < rank; ++i) {
    const Dim whole = (x.size(i + 2) - 1) * sliding.strides[i] + window[i];
    result = merge_axes(result, i + 2, i + 4);
    result = pad(result, i + 2, -sliding.before[i], whole - sliding.after[i] - result.size(i + 2));
  }
  return result;
}

Array conv_spread(const Array& x, const Array& weight, const Ints& spread, Sliding sliding,
                  std::int64_t groups) {
  if (std::ranges::all_of(spread, [](std::int64_t step) { return step == 1; })) {
    return conv(x, weight, std::move(sliding), groups);
  }
  const Shape window = window_of(weight);
  sliding = completed(std::move(sliding), x, window.size());
  check_channels(x, weight, groups, weight.size(1) * groups);
  Sliding cropping{spread, sliding.dilations};
  for (int i = 0; i < std::ssize(window); ++i) {
    cropping.before.push_back((window[i] - 1) * sliding.dilations[i] - sliding.before[i]);
    cropping.after.push_back((window[i] - 1) * sliding.dilations[i] - sliding.after[i]);
  }
  Array result = conv_transpose(x, mirrored(weight, groups), cropping, groups);
  for (int i = 0; i < std::ssize(window); ++i) {
    const std::int64_t stride = sliding.strides[i];
    result = slice(result, i + 2, 0, ceil_div(result.size(i + 2), stride), stride);
  }
  return result;
}

Array patches(const Array& x, const Shape& window, Sliding sliding, const Operand& fill) {
  return slide(x, 2, window, completed(std::move(sliding), x, window.size()), fill);
}

Array pool(Fn fn, const Array& x, const Shape& window, const Sliding& sliding) {
  const auto seen = [=](const Array& x) {
    return patches(x, window, sliding, constant(x.graph(), Scalar::identity(fn, x.dtype())));
  };
  const auto body = [=](const Array& x) {
    return reduce(fn, seen(x), axis_range(x.rank(), 2 * x.rank() - 2));
  };
  if (fn != Fn::max && fn != Fn::min) return body(x);
  return with_derivative(
      composite("pool", {x}, {}, body), [=](const Arrays& in, const Array& y, const Tangents& t) {
        return first_winners(seen(in[0]), y, patches(t[0].value(), window, sliding, 0));
      });
}

Array average_pool(const Array& x, const Shape& window, Sliding sliding, Sliding counted) {
  sliding = completed(std::move(sliding), x, window.size());
  counted = completed(std::move(counted), x, window.size());
  const Array total = pool(Fn::add, widen(x), window, sliding);
  if (sliding.before == counted.before && sliding.after == counted.after) {
    return cast(total / product(window), x.dtype());
  }
  Shape extent{1, 1};
  for (int i = 0; i < x.rank() - 2; ++i) {
    extent.push_back(counted.before[i] + x.size(i + 2) + counted.after[i]);
    sliding.before[i] += -counted.before[i];
    sliding.after[i] += -counted.after[i];
  }
  const Array ones = full(x.graph(), {total.dtype(), extent}, 1);
  return cast(total / pool(Fn::add, ones, window, sliding), x.dtype());
}

}  // namespace treadle::ops
