#include "compiler/quantized/seen.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include "base/integer_limits.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// Stands for any greater magnitude, and is small enough for its square to be computed.
constexpr std::int64_t kHuge = std::int64_t{1} << 31;
/// How many steps of arithmetic a range is followed through.
constexpr int kFarthest = 10;

Range limits_of(DType dtype) {
  return {std::max(least_of(dtype), -kHuge),
          static_cast<std::int64_t>(std::min<std::uint64_t>(greatest_of(dtype), kHuge))};
}

bool fits(const Range& range, DType dtype) {
  const Range limits = limits_of(dtype);
  return range.min >= std::max(limits.min, 1 - kHuge) &&
         range.max <= std::min(limits.max, kHuge - 1);
}

/// What `fn` gives if it does not wrap.
std::optional<Range> range_of(Fn fn, const Range& a, const Range& b) {
  if (fn == Fn::bit_and && std::max(a.min, b.min) >= 0) {
    return Range{0, std::min(a.min < 0 ? kHuge : a.max, b.min < 0 ? kHuge : b.max)};
  }
  if (std::max({a.max, b.max, -a.min, -b.min}) == kHuge) return std::nullopt;
  if (fn == Fn::add) return Range{a.min + b.min, a.max + b.max};
  if (fn == Fn::sub) return Range{a.min - b.max, a.max - b.min};
  if (b.min < 0 || (fn != Fn::shift_right && a.min < 0)) return std::nullopt;
  const auto count = [](std::int64_t shift) { return std::min<std::int64_t>(shift, 31); };
  const auto bits = static_cast<std::uint64_t>(a.max | b.max);
  switch (fn) {
    case Fn::mul: return Range{a.min * b.min, a.max * b.max};
    case Fn::div: return Range{0, a.max / std::max<std::int64_t>(b.min, 1)};
    case Fn::bit_or:
    case Fn::bit_xor: return Range{0, static_cast<std::int64_t>(std::bit_ceil(bits + 1)) - 1};
    case Fn::shift_left: return Range{0, a.max << count(b.max)};
    case Fn::shift_right:
      return Range{std::min<std::int64_t>(a.min >> count(b.min), 0),
                   std::max<std::int64_t>(a.max >> count(b.min), 0)};
    default: return std::nullopt;
  }
}

std::optional<Range> range_of(const Scalar& element) {
  const double number = element.to_double();
  if (number != std::floor(number) || std::abs(number) >= kHuge) return std::nullopt;
  return Range{static_cast<std::int64_t>(number), static_cast<std::int64_t>(number)};
}

Range integer_range(const Graph& graph, ValueId value, int depth) {
  value = viewed(graph, value);
  const Node& node = graph[value];
  const auto operand = [&](int i) { return integer_range(graph, node.operands[i], depth + 1); };
  std::optional<Range> range;
  if (const auto element = uniform_value(graph, value)) {
    range = range_of(*element);
  } else if (depth == kFarthest) {
  } else if (node.is<prim::Cast, prim::Bitcast, prim::Gather>()) {
    if (is_integer(graph[node.operands[0]].type.dtype)) range = operand(0);
  } else if (node.is<prim::Concat, prim::Pad>() && node.operands.size() == 2) {
    const Range first = operand(0);
    const Range second = operand(1);
    range = {std::min(first.min, second.min), std::max(first.max, second.max)};
  } else if (node.is<prim::Map>() && node.operands.size() == 2) {
    range = range_of(node.as<prim::Map>()->fn, operand(0), operand(1));
  }
  return range && fits(*range, node.type.dtype) ? *range : limits_of(node.type.dtype);
}

std::optional<Quantized> match_centred(const Graph& graph, const Seen& seen) {
  const DType dtype = seen.node().type.dtype;
  const bool subtracts =
      seen.node().is(Fn::sub) && (is_float(dtype) || (is_signed(dtype) && bit_width(dtype) > 8));
  const Seen codes = subtracts ? seen.operand(0) : seen;
  if (!is_integer(codes.node().type.dtype)) return std::nullopt;
  const Range range = whole_range(graph, codes.source()).value();
  if (!is_byte(range)) return std::nullopt;
  if (!subtracts) return Quantized{codes, range};
  // Padding has the zero point as its code, so that must be the same kind of byte.
  const auto zero = whole_range(graph, seen.operand(1).source());
  if (!zero) return std::nullopt;
  const Range both{std::min(range.min, zero->min), std::max(range.max, zero->max)};
  return is_byte(both) ? std::optional(Quantized{codes, both, seen.operand(1)}) : std::nullopt;
}

}  // namespace

std::optional<Quantized> match_quantized(const Graph& graph, ValueId factor) {
  const Seen seen(graph, factor);
  if (!seen.node().is(Fn::mul) || !is_float(seen.node().type.dtype))
    return match_centred(graph, seen);
  for (const int side : {0, 1}) {
    if (auto found = match_centred(graph, seen.operand(side))) {
      found->scale = seen.operand(1 - side);
      return found;
    }
  }
  return std::nullopt;
}

std::optional<Range> whole_range(const Graph& graph, ValueId value) {
  if (is_integer(graph[value].type.dtype)) return integer_range(graph, value, 0);
  const auto element = uniform_value(graph, value);
  return element ? range_of(*element) : std::nullopt;
}

Seen::Seen(const Graph& graph, ValueId factor)
    : graph_(&graph), dtype_(graph[factor].type.dtype), source_(factor) {
  descend(/*through_padding=*/true);
}

Seen Seen::operand(int number) const {
  Seen inner = *this;
  inner.source_ = node().operands[number];
  inner.descend(/*through_padding=*/false);
  return inner;
}

void Seen::descend(bool through_padding) {
  const Graph& graph = *graph_;
  for (;; source_ = graph[source_].operands[0]) {
    const Node& node = graph[source_];
    const DType to = node.type.dtype;
    if ((is_view(node) && !node.is<prim::Barrier>()) ||
        (through_padding && node.is<prim::Pad>() &&
         uniform_value(graph, node.operands[1]) == Scalar{to, 0})) {
      views_.push_back(source_);
      continue;
    }
    if (!node.is<prim::Cast>()) return;
    // A factor need not be rounded to the product's own type.
    const DType from = graph[node.operands[0]].type.dtype;
    if (is_float(from) && is_float(to) && (to == dtype_ || bit_width(to) > bit_width(from)))
      continue;
    if (!is_integer(from) || to == DType::boolean) return;
    const Range range = integer_range(graph, node.operands[0], 0);
    if (is_float(to) ? std::max(-range.min, range.max) > 256 : !fits(range, to)) return;
  }
}

bool Seen::is_padded() const {
  return std::ranges::any_of(views_, [&](ValueId view) { return (*graph_)[view].is<prim::Pad>(); });
}

std::optional<Index> Seen::locate(Index index) const {
  for (const ValueId view : views_) {
    if ((*graph_)[view].is<prim::Pad>() || quotient_depth(index) > kDeepestQuotient)
      return std::nullopt;
    index = index_in_operand(*graph_, (*graph_)[view], index);
  }
  return index;
}

bool Seen::varies(const Index& index, const Dim& symbol) const {
  if (symbol.is_constant() || product(node().type.shape) == 1) return false;
  const auto place = locate(index);
  return !place || std::ranges::any_of(*place, [&](const Dim& at) { return mentions(at, symbol); });
}

std::int64_t Seen::block_along(const Shape& shape, int axis) const {
  const std::int64_t size = graph_->guards().pin(shape[axis]);
  const Index whole = generic_index(shape);
  if (!varies(whole, whole[axis])) return size;
  auto block = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(size - 1));
  for (; block > 1; block /= 2) {
    Shape parts = shape;
    parts[axis] = ceil_div(size, block);
    parts.emplace_back(block);
    Index index = generic_index(parts);
    const Dim within = index.back();
    index.pop_back();
    index[axis] = index[axis] * block + within;
    if (!varies(index, within)) break;
  }
  return block;
}

ops::Array Seen::whole(Graph& graph) const {
  ops::Array value(graph, source_);
  for (const ValueId view : views_ | std::views::reverse)
    value = ops::apply(graph[view].primitive, {value});
  return value;
}

}  // namespace treadle
