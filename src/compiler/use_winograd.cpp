#include <algorithm>
#include <bit>
#include <cmath>

#include "base/untamed.h"
#include "compiler/convolution_node.h"
#include "compiler/paired_factor.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "compiler/toom_cook.h"
#include "compiler/without_winograd.h"
#include "device/choices.h"
#include "graph/subgraphs.h"
#include "ops/ops.h"

namespace treadle {
namespace {

using ops::Array;

/// Along `axes` spatial axes from `first` on, makes `tile` outputs at once from `taps` weights.
///
/// A longer window is cut into pieces as long as a tile, so that each piece meets the transform of
/// a later tile. Those pieces, and the window along other axes, are summed by the product.
struct Tiling {
  int tile = 1;
  int taps = 1;
  int first = 0;
  int axes = 0;  ///< 0 is the direct method.
  int stride = 1;

  bool covers(int axis) const { return axis >= first && axis < first + axes; }
  int points() const { return stride * (tile - 1) + taps; }
  /// How many places along `axis` the product sums over.
  std::int64_t pieces(const ConvolutionNode& conv, int axis) const {
    return ceil_div(conv.window(axis), covers(axis) ? taps : 1).value();
  }
  /// How many outputs along `axis` are made together. A dilated window makes them in phases.
  std::int64_t unit(const ConvolutionNode& conv, int axis) const {
    return covers(axis) ? tile * conv.sliding.dilations[axis] : 1;
  }
};

std::string to_string(const Tiling& tiling) {
  return tiling.axes == 0 ? "1"
                          : cat(tiling.tile, " along ",
                                axis_range(2 + tiling.first, 2 + tiling.first + tiling.axes));
}

bool has_wide_groups(const ConvolutionNode& conv) {
  constexpr int kNarrowestGroup = 16;
  return conv.groups == 1 || conv.filter[0].value() >= kNarrowestGroup * conv.groups;
}

/// Those that are accurate enough.
std::vector<Tiling> find_tilings(const Graph& graph, const Node& node) {
  std::vector<Tiling> found;
  const auto conv = ConvolutionNode::of(graph, node);
  if (!conv || !has_wide_groups(*conv)) return found;
  const auto& [strides, dilations, before, after] = conv->sliding;
  for (int axis = conv->rank() - 1; axis >= 0; --axis) {
    const std::int64_t window = conv->window(axis);
    const std::int64_t stride = strides[axis];
    if (window <= stride || stride > 2 || (stride > 1 && (window > 5 || dilations[axis] > 1)))
      continue;
    Tiling tiling{4, window <= 5 ? static_cast<int>(window) : 4, axis, 1, static_cast<int>(stride)};
    if (window > 3 * stride || axis + 1 == conv->rank() || conv->window(axis + 1) != window ||
        strides[axis + 1] != stride || dilations[axis + 1] != dilations[axis]) {
      found.push_back(tiling);
      if (window == 3 && stride == 1) found.push_back({2, 3, axis, 1});
      continue;
    }
    constexpr int kMostPointsOfTwo = 8;  // A transform's code grows with their square.
    for (tiling.axes = 2; tiling.tile > 1; --tiling.tile) {
      if (tiling.points() <= kMostPointsOfTwo) found.push_back(tiling);
    }
  }
  return found;
}

/// The cycles that transforms take for so many channels. Vectors that are not aligned take longer.
double transform_cycles(const Dim& channels, int lanes) {
  return static_cast<double>(round_up(channels, lanes).value()) * (channels % lanes == 0 ? 1 : 1.5);
}

double cycles_of(const ConvolutionNode& conv, const Tiling& tiling, const Guards& guards,
                 const PassContext& context) {
  const Target& target = context.target;
  const int lanes = target.is_gpu() ? 1 : target.vector_bytes / 4;
  const auto outputs = static_cast<double>(round_up(conv.filter[0] / conv.groups, lanes).value());
  const double columns = outputs * static_cast<double>(conv.groups);
  auto depth = static_cast<double>(conv.filter[1].value());
  auto tiles = static_cast<double>(guards.example(conv.result[0]));
  for (int axis = 0; axis < conv.rank(); ++axis) {
    depth *= static_cast<double>(tiling.pieces(conv, axis));
    const Dim covered = round_up(conv.result[2 + axis], tiling.unit(conv, axis));
    tiles *= static_cast<double>(guards.example(covered)) / (tiling.covers(axis) ? tiling.tile : 1);
  }
  const double points = std::pow(tiling.points(), tiling.axes);
  const double transformed = points * tiles *
                             (transform_cycles(conv.filter[0], lanes) +
                              transform_cycles(conv.filter[1] * conv.groups, lanes));
  if (target.is_gpu()) {
    // A transform passes through main memory, and its two kernels take some 5 µs to start.
    const double transforms = tiling.axes == 0 ? 0 : transformed * 1.5 + 10'000.0 * target.cores;
    return points * depth * columns * std::max(tiles, 64.0) / 88 + transforms;
  }
  const bool narrow = context.options.precision == DType::bf16;
  if (narrow) depth /= 2;  // They go in words.
  // A weight takes about a cycle to come from main memory, and a sum as long to store as a few
  // terms. Large products pair their terms.
  const bool pairs =
      target.separate_adders && !narrow && std::min(depth, outputs) >= kLeastPairedSide;
  const double products =
      points * (depth + 8) * columns * std::max(tiles / (lanes * (pairs ? 2.5 : 2)), 1.0);
  if (tiling.axes == 0) return products;
  // Transforms stay in a core's cache only if the weights leave room for them.
  const bool banded = points * depth * columns * 4 < static_cast<double>(target.workgroup_bytes);
  constexpr double kStartingKernels = 20'000;
  const double test = 8 * tiles * std::pow(tiling.tile * tiling.stride, tiling.axes);
  return products + transformed * (banded ? 0.5 : 0.7) + test + kStartingKernels;
}

Tiling choose_tiling(const Graph& graph, const Node& node, const PassContext& context) {
  const Target& target = context.target;
  std::vector<Tiling> tilings = find_tilings(graph, node);
  if (tilings.empty()) return {};
  const ConvolutionNode conv = ConvolutionNode::of(graph, node).value();
  // On a GPU, the others save too little beside their kernels.
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return target.is_gpu() &&
           (conv.groups > 1 || tiling.axes < 2 || tiling.taps != 3 || tiling.tile == 3 ||
            tiling.stride > 1 || conv.sliding.dilations != ops::Ints{1, 1});
  });
  // Larger tiles would magnify the rounding of narrow factors too much.
  if (context.options.precision != DType::f32)
    std::erase_if(tilings, [](const Tiling& tiling) { return tiling.tile > 2; });
  tilings.emplace_back();
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) {
    return cycles_of(conv, tiling, graph.guards(), context);
  });
  const std::string work =
      cat("Winograd's tile, for a filter of ", conv.filter, " with strides ", conv.sliding.strides,
          " and dilations ", conv.sliding.dilations, " to ", graph.guards().example(conv.result));
  return choose(target, work, tilings[0], tilings);
}

/// The outputs of a tile share their rounding errors, and any NaN or infinity. So the run must fail
/// if a pixel of `image` is not finite, could overflow, or dwarfs another. Gives -0, which a result
/// must add to keep the test alive.
Array test_range(const Array& image) {
  // The bits of magnitudes are in their order, with NaN last.
  constexpr auto kOne = std::bit_cast<std::int32_t>(1.0F);
  constexpr auto kSpread = std::bit_cast<std::int32_t>(256.0F) - kOne;
  constexpr auto kLargest = std::bit_cast<std::int32_t>(1e30F);
  Graph& graph = image.graph();
  const Axes all = axis_range(0, image.rank());
  // The barrier keeps the kernel that makes the image from storing these too.
  const Array bits =
      ops::apply(prim::Bitcast{DType::i32}, {ops::apply(prim::Barrier{}, {image})}) & 0x7fff'ffff;
  const Array pixels = max(bits, {1}, ops::kKeepDims);
  const Array limit = clip(min(pixels, all, ops::kKeepDims), kOne, kLargest) + kSpread;
  const Array position = max(cast(pixels > limit, DType::i32), all) * 2;

  const std::string origin = graph.origin();
  graph.set_origin(std::string(Untamed::kOrigin));
  const std::vector zeros(2, Scalar::of(DType::f32, -0.0));
  const Array zero = take(ops::constant(graph, Literal::of(DType::f32, {2}, zeros)), position, 0);
  graph.set_origin(origin);
  return zero;
}

/// [points..., batch, space..., channel]. A covered axis counts tiles, and is followed by its
/// phases if it has any.
Array tiles_of(Array x, const ConvolutionNode& conv, const Tiling& tiling) {
  const Array zero(x.graph(), add_filled(x.graph(), {DType::f32, 0}, {}));
  x = move_axis(x, 1, -1);
  for (int axis = conv.rank() - 1, place = conv.rank(); axis >= 0; --axis, --place) {
    const Dim& before = conv.sliding.before[axis];
    const std::int64_t phases = conv.sliding.dilations[axis];
    if (!tiling.covers(axis)) {
      x = pad(x, place, before, conv.sliding.after[axis]);
      continue;
    }
    const Dim tiles = ceil_div(conv.result[2 + axis], tiling.unit(conv, axis));
    const int step = tiling.tile * tiling.stride;
    // A stride may leave a last element unread.
    const Dim length =
        (tiles + tiling.pieces(conv, axis) - 2) * step + tiling.points() + tiling.stride - 1;
    x = ops::apply(prim::Pad{place, before, length * phases - before - x.size(place)}, {x, zero});
    if (phases > 1) x = split_axis(x, place, {length, phases});
    x = move_axis(windows(x, place, tiling.points(), step), place + 1, 0);
    ++place;
  }
  return x;
}

/// The sums over channels and pieces, at each point. `weights` are [points..., pieces..., input,
/// output].
Array multiply_points(Array x, const Array& weights, const ConvolutionNode& conv,
                      const Tiling& tiling) {
  Shape shape(tiling.axes, tiling.points());
  for (int axis = 0, place = tiling.axes + 1; axis < conv.rank(); ++axis) {
    const std::int64_t pieces = tiling.pieces(conv, axis);
    const std::int64_t stride = tiling.covers(axis) ? 1 : conv.sliding.strides[axis];
    const std::int64_t dilation = conv.sliding.dilations[axis];
    if (pieces > 1 || stride > 1) {
      x = windows(x, place, pieces, stride, tiling.covers(axis) ? 1 : dilation);
      x = move_axis(x, place + 1, -2);
      shape.emplace_back(pieces);
    }
    place += tiling.covers(axis) && dilation > 1 ? 2 : 1;
  }
  const int depth = static_cast<int>(shape.size()) - tiling.axes + 1;
  shape.insert(shape.end(), {conv.filter[1], conv.filter[0]});
  if (conv.groups == 1) return dot(x, reshape(weights, shape), tiling.axes, depth);
  const auto grouped = [&](const Array& a) {
    return move_axis(split_axis(a, -1, {conv.groups, a.size(-1) / conv.groups}), -2, tiling.axes);
  };
  x = dot(grouped(x), grouped(reshape(weights, shape)), tiling.axes + 1, depth);
  x = merge_axes(move_axis(x, tiling.axes, -2), x.rank() - 2, x.rank());
  return ops::apply(prim::Stored{}, {x});
}

/// [taps..., pieces..., input, output]
Array pieces_of(const Array& weight, const ConvolutionNode& conv, const Tiling& tiling) {
  Array x = move_axis(move_axis(weight, 1, -1), 0, -1);
  const int place = tiling.first + tiling.axes - 1;
  for (int axis = place; axis >= tiling.first; --axis) {
    const std::int64_t pieces = tiling.pieces(conv, axis);
    x = pad(x, place, 0, pieces * tiling.taps - conv.window(axis));
    x = move_axis(split_axis(x, place, {pieces, tiling.taps}), place + 1, 0);
  }
  return x;
}

/// Puts the outputs of each tile, whose axes lead, in their places.
Array untiled(const Array& x, const ConvolutionNode& conv, const Tiling& tiling) {
  Axes order{tiling.axes};
  Shape covered{conv.result[0]};
  int next = tiling.axes + 1;
  for (int axis = 0; axis < conv.rank(); ++axis) {
    order.push_back(next++);
    if (tiling.covers(axis)) order.push_back(axis - tiling.first);
    if (tiling.unit(conv, axis) > tiling.tile) order.push_back(next++);
    covered.push_back(round_up(conv.result[2 + axis], tiling.unit(conv, axis)));
  }
  order.push_back(next);
  covered.push_back(conv.result[1]);
  Array image = reshape(transpose(x, order), covered);
  for (int axis = tiling.first; axis < tiling.first + tiling.axes; ++axis)
    image = ops::apply(prim::Slice{1 + axis, 0, conv.result[2 + axis], 1}, {image});
  return image;
}

Array convolve(const Array& image, const Array& weight, const ConvolutionNode& conv,
               const Tiling& tiling) {
  const ToomCook transforms(tiling.tile, tiling.taps, tiling.stride);
  const auto mixed = [&](const ToomCook::Matrix& matrix, const Array& x) {
    return ops::apply(prim::Mix{matrix, tiling.axes}, {x});
  };
  const Array zero = test_range(image);
  const Array weights = mixed(transforms.filter, pieces_of(weight, conv, tiling));
  const Array tiles = mixed(transforms.input, tiles_of(image, conv, tiling));
  const Array sums = mixed(transforms.output, multiply_points(tiles, weights, conv, tiling));
  return move_axis(untiled(sums, conv, tiling) + zero, -1, 1);
}

}  // namespace

Graph without_winograd(const Graph& graph) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    // A window that has no tiling may get one as `skip_padding` shortens it.
    if (const auto conv = ConvolutionNode::of(graph, node); conv && has_wide_groups(*conv)) {
      return inline_graph(out, *node.as<prim::Composite>()->body, operands)[0];
    }
    // Composites and calls are inlined after `use_winograd`, which sees nothing in them.
    if (node.is<prim::Composite, prim::Call>()) return out.add(node.primitive, std::move(operands));
    return out.add(map_subgraphs(node.primitive, without_winograd), std::move(operands));
  });
}

Graph use_winograd(const Graph& graph, const PassContext& context) {
  const std::vector<bool> fixed = find_fixed(graph);
  const DType precision = context.options.precision;
  const bool suits =
      precision == DType::f32 || (precision == DType::bf16 && context.target.bf16_dot);
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    if (suits && is_composite(node, "conv") && fixed[node.operands[1]] &&
        !convolves_integers(graph, node)) {
      if (const Tiling tiling = choose_tiling(graph, node, context); tiling.axes > 0) {
        const ConvolutionNode conv = ConvolutionNode::of(graph, node).value();
        return convolve({out, operands[0]}, {out, operands[1]}, conv, tiling).id();
      }
    }
    return out.add(node.primitive, std::move(operands));
  });
}

}  // namespace treadle
