#include "compiler/scatters.h"

#include <algorithm>
#include <bit>

#include "compiler/index_maps.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"

namespace treadle {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

/// Sorting serves better unless the updates are many, and either single or crowded.
bool suits_fixed_point(const Graph& graph, const Node& node, const Target& target) {
  const auto* scatter = node.as<prim::Scatter>();
  if (scatter == nullptr || scatter->unique || scatter->combine != Fn::add ||
      compute_type(node.type.dtype) != DType::f32 || !has_wide_atomics(target) ||
      !needs_many_threads(graph, node, target)) {
    return false;
  }
  const auto count = [&](const Shape& shape) { return graph.guards().example(product(shape)); };
  const Shape& shape = graph[node.operands[1]].type.shape;
  const std::int64_t width = count(pick(shape, classify_axes(graph, node).shared));
  const std::int64_t places = count(node.type.shape);
  return count(shape) / places >= 256 ||
         (width < 8 && count(shape) / width > 8192 && places <= 4 * count(shape));
}

/// Adds floats as 64-bit integers, whose sum is the same in any order. The unit of each sum is
/// chosen from its largest term, and is finer than the last bit of that.
Array add_in_fixed_point(const Axes& follows, const Arrays& operands) {
  constexpr std::int64_t kFraction = 23;
  constexpr std::int64_t kNotFinite = 255;
  constexpr std::int64_t kBias = 127;
  const Array& data = operands[0];
  const auto with = [&](Arrays first) {
    first.insert(first.end(), operands.begin() + 2, operands.end());
    return first;
  };
  const auto scattered = [&](Fn fn, const Array& terms) {
    const Array zeros = full(data.graph(), {terms.dtype(), data.shape()}, 0);
    return ops::apply(prim::Scatter{follows, fn}, with({zeros, terms}));
  };
  const auto bitcast = [](const Array& x, DType to) { return ops::apply(prim::Bitcast{to}, {x}); };
  const auto exponent = [](const Array& bits) { return map(Fn::shift_right, {bits, kFraction}); };

  const Array terms = widen(operands[1]);
  // Each term is below 2^(top + 1), and so their sum below 2^63.
  const int top =
      62 - std::max<int>(std::bit_width<std::uint64_t>(data.guards().example(terms.count())), 24);
  data.guards().less(terms.count(), std::int64_t{1} << (62 - top));
  const auto unit = [&](const Array& largest, int sign) {
    const Array power = (cast(exponent(largest), DType::i64) - (kBias + top)) * sign + 1023;
    return bitcast(map(Fn::shift_left, {power, 52}), DType::f64);
  };
  const Array largest = scattered(Fn::max, bitcast(abs(terms), DType::u32));
  const Array own = ops::apply(prim::Gather{follows}, with({largest}));
  const Array fixed = cast(round(cast(terms, DType::f64) * unit(own, -1)), DType::i64);
  // A sum that is not finite instead counts its infinities, the negative ones in the high half.
  constexpr std::int64_t kHigh = std::int64_t{1} << 32;
  const Array counted =
      where(equal(terms, -kInfinity), kHigh, cast(~(terms < kInfinity), DType::i64));
  const Array total = scattered(Fn::add, where(exponent(own) < kNotFinite, fixed, counted));

  const Array wild = bitcast(largest, DType::f32);
  const Array beyond = where((total & (kHigh - 1)) > 0, wild, 0) - where(total >= kHigh, wild, 0);
  const Array sum = where(exponent(largest) < kNotFinite,
                          cast(total, DType::f64) * unit(largest, 1), cast(beyond, DType::f64));
  return where(largest > 0, cast(cast(data, DType::f64) + sum, data.dtype()), data);
}

}  // namespace

UpdateAxes classify_axes(const Graph& graph, const Node& scatter) {
  const Axes& follows = scatter.as<prim::Scatter>()->follows;
  UpdateAxes axes;
  for (int axis = 0; axis < graph[scatter.operands[1]].type.rank(); ++axis) {
    const auto repeats = [&](ValueId index) {
      if (graph[index].is<prim::Broadcast>()) index = graph[index].operands[0];
      return graph[index].type.shape[axis] == 1;
    };
    if (std::ranges::count(follows, axis) == 0) {
      axes.serial.push_back(axis);
    } else {
      const bool shared =
          std::all_of(scatter.operands.begin() + 2, scatter.operands.end(), repeats);
      (shared ? axes.shared : axes.separate).push_back(axis);
    }
  }
  return axes;
}

bool needs_many_threads(const Graph& graph, const Node& scatter, const Target& target) {
  if (!target.is_gpu()) return false;
  constexpr std::int64_t kFew = 16;
  const Shape& shape = graph[scatter.operands[1]].type.shape;
  const Dim serial = product(pick(shape, classify_axes(graph, scatter).serial));
  Guards& guards = graph.guards();
  return guards.less(kFew, serial) && guards.example(product(shape)) / guards.example(serial) <
                                          std::int64_t{target.cores} * 2048;
}

Graph fix_scattered_sums(const Graph& graph, const PassContext& context) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    if (!suits_fixed_point(graph, graph[old], context.target))
      return out.add(graph[old].primitive, std::move(operands));
    Arrays arrays;
    for (const ValueId operand : operands) arrays.emplace_back(out, operand);
    return add_in_fixed_point(graph[old].as<prim::Scatter>()->follows, arrays).id();
  });
}

}  // namespace treadle
