#include "compiler/skip_padding.h"

#include <algorithm>

#include "compiler/convolution_node.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"

namespace treadle {
namespace {

/// Along one axis: some taps, and the outputs to which they add. Both include their ends.
struct TapRun {
  Range taps;
  Range outputs;
};

/// The runs that make up an axis. There are none if it had better stay as it is.
std::vector<TapRun> find_tap_runs(const ConvolutionNode& conv, int axis, const Dim& size,
                                  bool may_split) {
  const auto outputs = conv.result[2 + axis].constant();
  if (!size.is_constant() || outputs.value_or(0) == 0) return {};
  const std::int64_t stride = conv.sliding.strides[axis];
  const std::int64_t dilation = conv.sliding.dilations[axis];
  std::vector<TapRun> runs;
  std::int64_t terms = 0;
  for (std::int64_t tap = 0; tap < conv.window(axis); ++tap) {
    const Dim shift = conv.sliding.before[axis] - tap * dilation;
    const Range reached{std::max<std::int64_t>(ceil_div(shift, stride).value(), 0),
                        std::min(((size - 1 + shift) / stride).value(), outputs.value() - 1)};
    if (reached.min > reached.max) continue;
    runs.push_back({{tap, tap}, reached});
    terms += reached.max - reached.min + 1;
  }
  if (runs.empty()) return {};
  // With more of its terms in the image, Winograd's method saves as much.
  if (may_split && dilation > 1 && terms * 10 < std::ssize(runs) * outputs.value() * 7) {
    // The kernel of the longest can then add up all.
    std::ranges::stable_sort(runs, {},
                             [](const TapRun& r) { return r.outputs.max - r.outputs.min; });
    return runs;
  }
  const Range taps{runs.front().taps.min, runs.back().taps.max};
  if (taps.max - taps.min + 1 == conv.window(axis)) return {};
  return {{taps, {0, outputs.value() - 1}}};
}

ops::Array convolve_runs(const ops::Array& image, const ops::Array& weight, ConvolutionNode conv,
                         std::span<const std::vector<TapRun>> by_axis) {
  if (by_axis.empty()) return ops::conv(image, weight, conv.sliding, conv.groups);
  if (by_axis[0].empty()) return convolve_runs(image, weight, conv, by_axis.subspan(1));
  const int axis = conv.rank() - static_cast<int>(by_axis.size());
  const std::int64_t size = image.size(2 + axis).value();
  const std::int64_t before = conv.sliding.before[axis].value();
  const auto position = [&](std::int64_t output, std::int64_t tap) {
    return output * conv.sliding.strides[axis] + tap * conv.sliding.dilations[axis] - before;
  };
  std::optional<ops::Array> total;
  for (const auto& [taps, outputs] : by_axis[0]) {
    const Range wanted{position(outputs.min, taps.min), position(outputs.max, taps.max)};
    const Range present{std::max<std::int64_t>(wanted.min, 0), std::min(wanted.max, size - 1)};
    conv.sliding.before[axis] = present.min - wanted.min;
    conv.sliding.after[axis] = wanted.max - present.max;
    const auto part = [&](const ops::Array& x, Range range) {
      return slice(x, 2 + axis, range.min, range.max - range.min + 1);
    };
    const ops::Array term =
        pad(convolve_runs(part(image, present), part(weight, taps), conv, by_axis.subspan(1)),
            2 + axis, outputs.min, conv.result[2 + axis] - 1 - outputs.max);
    total = total ? *total + term : term;
  }
  return total.value();
}

}  // namespace

Graph skip_padding(const Graph& graph, const PassContext& context) {
  // Each run is a kernel, whose results take some terms' time to add.
  constexpr int kMostTaps = 27;
  constexpr int kFewestInputs = 32;
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    const auto conv = ConvolutionNode::of(graph, node);
    if (!conv || convolves_integers(graph, node))
      return out.add(node.primitive, std::move(operands));
    const ops::Array image(out, operands[0]);
    const bool may_split = !context.target.is_gpu() && conv->filter[1].value() >= kFewestInputs &&
                           product(std::span(conv->filter).subspan(2)).value() <= kMostTaps;
    std::vector<std::vector<TapRun>> by_axis;
    by_axis.reserve(conv->rank());
    for (int axis = 0; axis < conv->rank(); ++axis)
      by_axis.push_back(find_tap_runs(*conv, axis, image.size(2 + axis), may_split));
    if (std::ranges::all_of(by_axis, &std::vector<TapRun>::empty))
      return out.add(node.primitive, std::move(operands));
    return convolve_runs(image, {out, operands[1]}, *conv, by_axis).id();
  });
}

}  // namespace treadle
