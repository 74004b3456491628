#include <algorithm>
#include <cmath>

#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

using Kind = Interpolation::Kind;
using Rounding = Interpolation::Rounding;

/// How one axis is resized.
struct Stretch {
  int axis;
  Dim from;
  Dim to;
  /// Empty if it is just `to / from`, which may be symbolic.
  std::optional<double> scale;
  /// The part of the axis that tf_crop_and_resize samples.
  double start = 0;
  double end = 1;
};

Kind kind_of(std::string_view mode) {
  if (mode == "nearest") return Kind::nearest;
  return mode.ends_with("linear") ? Kind::linear : Kind::cubic;
}

Dim scaled(const Dim& size, double scale, Guards& guards) {
  require(scale > 0 && std::isfinite(scale), "the scale ", scale, " is not a positive number");
  // A short binary fraction multiplies exactly, so the size can stay symbolic.
  constexpr int kDenominator = 64;
  const std::int64_t numerator = Scalar::of(DType::i64, scale * kDenominator).to_int();
  if (static_cast<double>(numerator) == scale * kDenominator)
    return size * numerator / kDenominator;
  return Scalar::of(DType::i64, static_cast<float>(guards.pin(size)) * static_cast<float>(scale))
      .to_int();
}

void keep_aspect_ratio(const Call& call, std::vector<Stretch>& stretches) {
  const auto policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || stretches.empty()) return;
  const auto real = [&](const Dim& size) { return static_cast<double>(call.guards().pin(size)); };
  std::vector<double> scales;
  for (const Stretch& stretch : stretches) scales.push_back(real(stretch.to) / real(stretch.from));
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Stretch& stretch : stretches) {
    stretch.scale = scale;
    stretch.to = Scalar::of(DType::i64, std::round(scale * real(stretch.from))).to_int();
  }
}

std::vector<Stretch> stretches_of(const Call& call, bool crops) {
  const Array x = call[0];
  Axes axes = call.axes(-1, x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  const int scales_input = call.opset() < 11 ? 1 : 2;
  const auto scales = call.has(scales_input) && call[scales_input].count() != 0
                          ? call.reals(scales_input)
                          : call.get<std::vector<double>>("scales", std::vector<double>());
  const Shape sizes = scales.empty() ? call.dims(3) : Shape();
  const std::vector<double> region = crops ? call.reals(1) : std::vector<double>();
  require(
      scales.size() + sizes.size() == axes.size() && (!crops || region.size() == 2 * axes.size()),
      "its scales, sizes or region do not fit ", axes.size(), " axes");

  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch& stretch = stretches.emplace_back(axes[i], x.size(axes[i]));
    stretch.to = scales.empty() ? sizes[i] : scaled(stretch.from, scales[i], call.guards());
    if (!scales.empty()) stretch.scale = scales[i];
    if (crops) std::tie(stretch.start, stretch.end) = std::pair(region[i], region[axes.size() + i]);
  }
  if (scales.empty()) keep_aspect_ratio(call, stretches);
  return stretches;
}

/// Where each element of the result lies in the input. Like onnxruntime, this works in f32.
Array positions_of(const Stretch& stretch, std::string_view mode, Graph& graph) {
  const Array i = cast(iota(graph, stretch.to), DType::f32);
  const Array from = Operand(stretch.from).in(graph, DType::f32);
  const Array to = Operand(stretch.to).in(graph, DType::f32);
  const Array scale = stretch.scale ? Operand(*stretch.scale).in(graph, DType::f32) : to / from;
  if (mode == "asymmetric") return i / scale;
  if (mode == "tf_half_pixel_for_nn") return (i + 0.5) / scale;
  if (mode == "align_corners") return i * (from - 1) / maximum(to - 1, 1);
  if (mode == "tf_crop_and_resize") {
    const Array steps = i * (stretch.end - stretch.start) * (from - 1) / (to - 1);
    return where(to > 1, (from - 1) * stretch.start + steps,
                 (from - 1) * ((stretch.start + stretch.end) / 2));
  }
  const Array centres = (i + 0.5) / scale - 0.5;
  if (mode == "pytorch_half_pixel") return where(to > 1, centres, 0);
  if (mode == "half_pixel_symmetric") return from / 2 * (1 - to / (scale * from)) + centres;
  return centres;
}

Interpolation interpolation_of(const Call& call, const Stretch& stretch) {
  Interpolation how{
      .kind = kind_of(call.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
      .cubic_coefficient = call.real("cubic_coeff_a", -0.75),
      .exclude_outside = call.flag("exclude_outside"),
  };
  const auto rounding =
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (rounding == "round_prefer_ceil") how.rounding = Rounding::half_up;
  if (rounding == "floor" || call.opset() < 11) how.rounding = Rounding::down;
  if (rounding == "ceil" || (call.opset() < 11 && stretch.scale < 1)) how.rounding = Rounding::up;
  if (call.flag("antialias") && stretch.to != 0) {
    const auto real = [&](const Dim& size) { return static_cast<double>(call.guards().pin(size)); };
    how.stretch =
        std::max(stretch.scale ? 1 / *stretch.scale : real(stretch.from) / real(stretch.to), 1.0);
  }
  return how;
}

/// The number of times that each element is repeated, if that is all the resizing does.
std::optional<Dim> repeats_of(const Stretch& stretch, std::string_view mode,
                              const Interpolation& how) {
  if (stretch.from == 0 || mode == "tf_crop_and_resize") return std::nullopt;
  const Dim count = stretch.to / stretch.from;
  if (!count.is_constant() || count * stretch.from != stretch.to ||
      (stretch.scale && *stretch.scale != static_cast<double>(count.value()))) {
    return std::nullopt;
  }
  const bool centred = how.rounding == Rounding::half_down || how.rounding == Rounding::half_up;
  const bool aligned = mode == "asymmetric"
                           ? how.rounding == Rounding::down
                           : centred && (mode == "half_pixel" || mode == "pytorch_half_pixel");
  return count == 1 || (how.kind == Kind::nearest && aligned) ? std::optional(count) : std::nullopt;
}

Array resize(const Call& call) {
  const std::string_view mode =
      call.opset() < 11 ? "asymmetric"
                        : call.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                       "tf_crop_and_resize"});
  const bool crops = mode == "tf_crop_and_resize";
  const DType dtype = call[0].dtype();
  Array x = call[0];
  Array outside = constant(call.graph(), Scalar::of(DType::boolean, false));
  std::vector<Stretch> stretches = stretches_of(call, crops);
  // The last axis needs a gather for each element, so it goes when the image is smallest. Integers
  // are truncated, which could turn another order's rounding into a whole step.
  const auto turn = [&](const Stretch& stretch) {
    return call.guards().example(stretch.to - stretch.from) > 0 ? -stretch.axis : -x.rank();
  };
  if (is_float(dtype)) std::ranges::stable_sort(stretches, {}, turn);
  for (const Stretch& stretch : stretches) {
    const Interpolation how = interpolation_of(call, stretch);
    if (const std::optional<Dim> count = repeats_of(stretch, mode, how)) {
      x = repeat(x, stretch.axis, *count);
      continue;
    }
    if (how.kind != Kind::nearest && !is_float(dtype)) x = cast(x, DType::f32);
    const Array positions = positions_of(stretch, mode, call.graph());
    x = resample(x, stretch.axis, positions, how);
    if (crops)
      outside =
          outside | along((positions < 0) | (positions > stretch.from - 1), stretch.axis, x.rank());
  }
  // As in onnxruntime, integers are truncated unless they are antialiased.
  if (x.dtype() != dtype && call.flag("antialias")) x = round(x);
  return cast(crops ? where(outside, call.real("extrapolation_value", 0), x) : x, dtype);
}

Array sample_grid(const Call& call) {
  const auto padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const Outside filled = padding == "border" ? Outside::border : Outside::reflection;
  return grid_sample(
      call[0], call[1],
      kind_of(call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})),
      padding == "zeros" ? Outside::zeros : filled, call.flag("align_corners"));
}

Array affine_grid(const Call& call) {
  const Array theta = widen(call[0]);
  const Shape size = call.dims(1);
  const int rank = static_cast<int>(size.size()) - 2;
  require(rank == 2 || rank == 3, "its size must have 4 or 5 numbers");
  const Shape space(size.begin() + 2, size.end());
  Arrays coordinates;
  for (int axis = rank; axis-- > 0;) {
    const Array i = cast(iota(call.graph(), space[axis], axis, rank), theta.dtype());
    const Array count = Operand(space[axis]).in(call.graph(), theta.dtype());
    const Array unit = call.flag("align_corners") ? i / maximum(count - 1, 1) : (i + 0.5) / count;
    coordinates.push_back(broadcast_to(unit * 2 - 1, space));
  }
  coordinates.push_back(full(call.graph(), {theta.dtype(), space}, 1));
  return cast(einsum("nij,...j->n...i", {theta, stack(coordinates, -1)}), call[0].dtype());
}

}  // namespace

Operators resize_operators() {
  return {
      {"AffineGrid", affine_grid},
      {"GridSample", sample_grid},
      {"Resize", resize},
      {"Upsample", resize},
  };
}

}  // namespace treadle::onnx
