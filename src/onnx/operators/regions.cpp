// Pooling over regions of interest.

#include <limits>

#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();

// Arrays of RoiAlign have these axes, each of them for rows and then for columns but the first two:
// the region, the channel, the bin, the sample in the bin, and the neighbour of the sample.
constexpr int kRank = 8;
constexpr int kBin = 2;
constexpr int kSample = 4;
constexpr int kNeighbour = 6;

/// Where the regions are sampled along their rows, `axis` 0, or their columns.
struct Line {
  Line(const Call& call, const Array& x, const Array& boxes, int axis)
      : axis(axis), size(x.size(2 + axis)), start(boxes), bin(boxes), samples(boxes) {
    const bool centred =
        call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                          {"half_pixel", "output_half_pixel"}) == "half_pixel";
    const auto edge = [&](int column) {
      const Array scaled = pick(boxes, 1, column) * call.real("spatial_scale", 1);
      return along(centred ? scaled - 0.5 : scaled, 0, kRank);
    };
    const Dim bins = call.integer(axis == 0 ? "output_height" : "output_width", 1);
    const Array length = edge(3 - axis) - edge(1 - axis);
    bin = (centred ? length : maximum(length, 1)) / bins;
    start = edge(1 - axis) + cast(iota(x.graph(), bins, kBin + axis, kRank), bin.dtype()) * bin;
    const std::int64_t ratio = call.integer("sampling_ratio", 0);
    samples = ratio > 0 ? full(x.graph(), bin.type(), ratio) : maximum(ceil(bin), 0);
  }

  /// Samples that follow a region's size are over half an element apart, so few lie in the image.
  Array taken() const { return minimum(samples, 2 * size + 8); }
  Array first_taken() const {
    return clip(floor((-1 - start) / (bin / samples)) - 1, 0, samples - taken());
  }

  struct Neighbours {
    Array indices;
    Array weights;
    Array inside;
  };
  Neighbours neighbours(const Array& sample) const {
    const Array position = start + (sample + 0.5) * bin / samples;
    const Array inside = (position >= -1) & (position <= size);
    const Array confined = where(inside, clip(position, 0, size - 1), 0);
    const Array low = floor(confined);
    const Array side = iota(low.graph(), 2, kNeighbour + axis, kRank);
    return {minimum(cast(low, DType::i64) + side, size - 1),
            where(side < 1, 1 - (confined - low), confined - low), inside};
  }

  int axis;
  Dim size;
  Array start;  ///< Of each bin.
  Array bin;
  Array samples;  ///< In each bin.
};

/// Combines the weighted neighbours of some samples of each bin. The operands are the node's.
Array combine_samples(Fn fn, const Arrays& in, const Line::Neighbours& rows,
                      const Line::Neighbours& columns) {
  Shape shape = broadcast_shapes(rows.indices.shape(), columns.indices.shape(), in[0].guards());
  shape[1] = in[0].size(1);
  const Array seen =
      ops::apply(prim::Gather{{prim::kIndexed, 1, prim::kIndexed, prim::kIndexed}},
                 {in[0], broadcast_to(along(in[2], 0, kRank), shape),
                  broadcast_to(rows.indices, shape), broadcast_to(columns.indices, shape)});
  const Array terms = widen(seen) * (rows.weights * columns.weights);
  return reduce(fn, where(rows.inside & columns.inside, terms, 0), axis_range(kSample, kRank),
                kKeepDims);
}

/// Takes one sample of every bin in each step, until the largest region has had all of its own.
Array combine_in_steps(const Call& call, Fn fn, const Arrays& in, const Line& rows,
                       const Line& columns) {
  Graph& graph = call.graph();
  const auto most = [](const Line& line) {
    return maximum(max(cast(line.taken(), DType::i32), axis_range(0, kRank)), 0);
  };
  Shape shape = broadcast_shapes(rows.start.shape(), columns.start.shape(), call.guards());
  shape[1] = in[0].size(1);
  const DType dtype = in[1].dtype();
  enum : std::uint8_t { kWidth = 3, kSteps, kStep, kTotal };
  Arrays operands = in;
  operands.insert(operands.end(),
                  {most(columns), most(rows) * most(columns), full(graph, {DType::i32, {}}, 0),
                   broadcast_to(constant(graph, Scalar::identity(fn, dtype)), shape)});
  const Subgraph condition = trace(graph, types_of(operands), [&](Graph&, const Arrays& a) {
    return Arrays{a[kStep] < a[kSteps]};
  });
  const Subgraph body = trace(graph, types_of(operands), [&](Graph&, const Arrays& a) {
    const Line down(call, a[0], a[1], 0);
    const Line across(call, a[0], a[1], 1);
    const Array row = cast(a[kStep] / a[kWidth], dtype);
    const Array column = cast(a[kStep] % a[kWidth], dtype);
    const Array term = combine_samples(fn, a, down.neighbours(down.first_taken() + row),
                                       across.neighbours(across.first_taken() + column));
    const Array counts = (row < down.taken()) & (column < across.taken());
    return Arrays{a[kStep] + 1, where(counts, map(fn, {a[kTotal], term}), a[kTotal])};
  });
  return apply_all(graph, prim::While{condition, body, kStep}, operands)[1];
}

Array align_regions(const Call& call) {
  const Arrays in{call[0], widen(call[1]), call[2]};
  require(in[0].rank() == 4 && in[1].rank() == 2 && call.guards().equal(in[1].size(1), 4),
          "it takes images with 4 axes and a row of 4 numbers for each region");
  const Fn fn = call.choice("mode", {"avg", "max"}) == "avg" ? Fn::add : Fn::max;
  const Line rows(call, in[0], in[1], 0);
  const Line columns(call, in[0], in[1], 1);
  const std::int64_t ratio = call.integer("sampling_ratio", 0);
  const auto all_of = [&](const Line& line) {
    return line.neighbours(
        cast(iota(call.graph(), ratio, kSample + line.axis, kRank), in[1].dtype()));
  };
  const Array total = ratio > 0 ? combine_samples(fn, in, all_of(rows), all_of(columns))
                                : combine_in_steps(call, fn, in, rows, columns);
  const Array count = rows.samples * columns.samples;
  const Array result = where(count > 0, fn == Fn::add ? total / count : total, 0);
  return cast(squeeze(result, axis_range(kSample, kRank)), in[0].dtype());
}

Array pool_regions(const Call& call) {
  const Array boxes = widen(call[1]);
  const Ints bins = call.integers("pooled_shape");
  require(call[0].rank() == 4 && boxes.rank() == 2 && bins.size() == 2,
          "it takes images with 4 axes, a matrix of regions and a pooled_shape of 2 numbers");
  // Halves round away from zero.
  const auto edge = [&](int column) {
    const Array scaled = along(pick(boxes, 1, column), 0, 3) * call.real("spatial_scale", 1);
    return sign(scaled) * floor(abs(scaled) + 0.5);
  };
  // Whether each [region, bin, place] lies in that bin.
  const auto covers = [&](int axis) {
    const Array start = edge(2 - axis);
    const Array length = maximum(edge(4 - axis) - start + 1, 1) / bins[axis];
    const Array bin = cast(iota(call.graph(), bins[axis], 1, 3), boxes.dtype());
    const Array place = cast(iota(call.graph(), call[0].size(2 + axis)), boxes.dtype()) - start;
    return (place >= floor(bin * length)) & (place < ceil((bin + 1) * length));
  };
  const Array images = take(call[0], cast(pick(boxes, 1, 0), DType::i64), 0);
  const Array rows = expand_dims(covers(0), {1, 3});
  const Array columns = expand_dims(covers(1), {1, 2});
  const Array across = max(where(columns, expand_dims(images, {3}), kLowest), {4});
  const Array pooled = max(where(rows, expand_dims(swap_axes(across, 2, 3), {2}), kLowest), {4});
  return where(max(rows, {4}) & max(columns, {4}), pooled, 0);
}

}  // namespace

Operators region_operators() { return {{"MaxRoiPool", pool_regions}, {"RoiAlign", align_regions}}; }

}  // namespace treadle::onnx
