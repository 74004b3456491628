#include <algorithm>
#include <bit>
#include <cmath>

#include "base/untamed.h"
#include "compiler/composites.h"
#include "compiler/passes.h"
#include "compiler/quantized/quantized.h"
#include "compiler/rewrite.h"
#include "compiler/without_winograd.h"
#include "device/choices.h"
#include "graph/subgraphs.h"
#include "ops/ops.h"

namespace treadle {
namespace {

using Ints = std::vector<std::int64_t>;
using Matrix = std::vector<std::vector<double>>;
constexpr int kTaps = 3;

/// The Toom-Cook construction: evaluate at some points and at infinity, multiply, interpolate.
struct Transforms {
  Matrix input;
  Matrix filter;
  Matrix output;

  explicit Transforms(int tile) : output(tile) {
    // Magnitudes on both sides of 1 lose less to rounding than the usual 1 and 2 do.
    const std::vector<double> points =
        tile == 2 ? std::vector{0.0, 1.0, -1.0} : std::vector{0.0, 0.625, -0.625, 1.5, -1.5};
    for (std::size_t j = 0; j <= points.size(); ++j) {
      const bool finite = j < points.size();
      const auto power = [&](int exponent, int highest) {
        return finite ? std::pow(points[j], exponent) : static_cast<double>(exponent == highest);
      };
      std::vector<double> polynomial(points.size() + 1);  // Zero at every other point.
      polynomial[0] = 1;
      double value = 1;
      for (std::size_t other = 0; other < points.size(); ++other) {
        if (other == j) continue;
        for (std::size_t i = polynomial.size(); i-- > 0;) {
          polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - points[other] * polynomial[i];
        }
        if (finite) value *= points[j] - points[other];
      }
      input.push_back(polynomial);
      filter.emplace_back();
      for (int tap = 0; tap < kTaps; ++tap) filter.back().push_back(power(tap, kTaps - 1) / value);
      for (int i = 0; i < tile; ++i) output[i].push_back(power(i, tile - 1));
    }
  }
};

bool is_eligible(const Graph& graph, const Node& node) {
  if (!is_composite(node, "conv") || node.type.rank() != 4 || node.type.dtype != DType::f32) {
    return false;
  }
  const Shape& filter = graph[node.operands[1]].type.shape;
  return filter[2] == kTaps && filter[3] == kTaps && attribute<std::int64_t>(node, "groups") == 1 &&
         attribute<Ints>(node, "strides") == Ints{1, 1} &&
         attribute<Ints>(node, "dilations") == Ints{1, 1} &&
         std::ranges::min(attribute<Ints>(node, "pads")) >= 0;
}

/// The side of the output tile that should be fastest, or 1 for the direct method.
int choose_tile(const Ints& result, double inputs, const Target& target) {
  const auto outputs = static_cast<double>(result[1]);
  const double weights = inputs * outputs;
  const double per_cycle = target.is_gpu() ? 88 : target.vector_bytes / 2.0;  // Multiply-adds.
  const auto cycles = [&](int tile) {
    const std::int64_t down = (result[2] + tile - 1) / tile;
    const std::int64_t across = (result[3] + tile - 1) / tile;
    const auto tiles = static_cast<double>(result[0] * down * across);
    const int points = (tile + kTaps - 1) * (tile + kTaps - 1);
    if (target.is_gpu()) {
      // A transform passes through main memory, and its two kernels take some 5 µs to start.
      constexpr double kStart = 10'000;
      const double transforms = points * tiles * (inputs + outputs) * 1.5 + kStart * target.cores;
      return points * weights * std::max(tiles, 64.0) / per_cycle + (tile == 1 ? 0 : transforms);
    }
    // A weight takes about a cycle to come from main memory, and as long to pass through a
    // transform.
    const double transforms = tile == 1 ? 0 : tiles * (inputs + outputs);
    return points * (weights * std::max(tiles / per_cycle, 1.0) + transforms);
  };
  return choose(target, cat("Winograd's tile, for ", inputs, " channels to ", result),
                std::ranges::min({1, 2, 4}, {}, cycles), {4, 2, 1});
}

/// The outputs of a tile share their rounding errors, and any NaN or infinity. So the run must fail
/// if a pixel of `image` is not finite, could overflow, or dwarfs another. Gives -0, which a result
/// must add to keep the test alive.
ops::Array test_range(const ops::Array& image) {
  // The bits of magnitudes are in their order, with NaN last.
  constexpr auto kOne = std::bit_cast<std::int32_t>(1.0F);
  constexpr auto kSpread = std::bit_cast<std::int32_t>(256.0F) - kOne;
  constexpr auto kLargest = std::bit_cast<std::int32_t>(1e30F);
  Graph& graph = image.graph();
  const Axes all = axis_range(0, image.rank());
  const ops::Array bits = ops::apply(prim::Bitcast{DType::i32}, {image}) & 0x7fff'ffff;
  const ops::Array pixels = max(bits, {1}, ops::kKeepDims);
  const ops::Array limit = clip(min(pixels, all, ops::kKeepDims), kOne, kLargest) + kSpread;
  const ops::Array position = max(cast(pixels > limit, DType::i32), all) * 2;

  const std::string origin = graph.origin();
  graph.set_origin(std::string(Untamed::kOrigin));
  const std::vector zeros(2, Scalar::of(DType::f32, -0.0));
  const ops::Array zero =
      take(ops::constant(graph, Literal::of(DType::f32, {2}, zeros)), position, 0);
  graph.set_origin(origin);
  return zero;
}

ValueId convolve(Graph& graph, const Node& conv, const std::vector<ValueId>& operands, int tile) {
  const Ints& pads = attribute<Ints>(conv, "pads");
  const Shape& result = conv.type.shape;
  const Transforms transforms(tile);
  const Shape covered{round_up(result[2], tile), round_up(result[3], tile)};

  ValueId x = operands[0];
  const ops::Array zero = test_range({graph, x});
  const auto then = [&](Primitive primitive) { x = graph.add(std::move(primitive), {x}); };
  for (const int side : {1, 0}) {
    const prim::Pad pad{2 + side, pads[side], pads[2 + side] + covered[side] - result[2 + side]};
    x = graph.add(pad, {x, add_filled(graph, {DType::f32, 0}, {})});
    then(prim::Windows{2 + side, tile + kTaps - 1, tile, 1});
  }
  then(prim::Transpose{{3, 5, 0, 2, 4, 1}});  // [point, point, batch, tile, tile, channel]
  then(prim::Mix{transforms.input, 2});

  const ValueId taps = graph.add(prim::Transpose{{2, 3, 1, 0}}, {operands[1]});
  x = graph.add(prim::Dot{2, 1}, {x, graph.add(prim::Mix{transforms.filter, 2}, {taps})});

  then(prim::Mix{transforms.output, 2});
  x = (ops::Array(graph, x) + zero).id();
  then(prim::Transpose{{2, 3, 0, 4, 1, 5}});
  then(prim::Reshape{{result[0], covered[0], covered[1], result[1]}});
  for (const int side : {0, 1}) then(prim::Slice{1 + side, 0, result[2 + side], 1});
  then(prim::Transpose{{0, 3, 1, 2}});
  return x;
}

}  // namespace

Graph without_winograd(const Graph& graph) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    if (is_eligible(graph, node)) {
      return inline_graph(out, *node.as<prim::Composite>()->body, operands)[0];
    }
    // Composites and calls are inlined after `use_winograd`, which sees nothing in them.
    if (node.is<prim::Composite, prim::Call>()) return out.add(node.primitive, std::move(operands));
    return out.add(map_subgraphs(node.primitive, without_winograd), std::move(operands));
  });
}

Graph use_winograd(const Graph& graph, const PassContext& context) {
  const std::vector<bool> fixed = find_fixed(graph);
  const bool suits = context.options.precision == DType::f32;
  const auto integers = [&](const Node& conv) {
    return is_quantized(graph, conv.operands[0]) && is_quantized(graph, conv.operands[1]);
  };
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    if (suits && is_eligible(graph, node) && fixed[node.operands[1]] && !integers(node)) {
      const auto inputs = static_cast<double>(graph[node.operands[1]].type.shape[1].value());
      const int tile = choose_tile(graph.guards().example(node.type.shape), inputs, context.target);
      if (tile > 1) return convolve(out, node, operands, tile);
    }
    return out.add(node.primitive, std::move(operands));
  });
}

}  // namespace treadle
