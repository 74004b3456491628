// Products of two quantized factors, as products of their codes. With zero points za and zb,
// sum((a - za) * (b - zb)) = sum(a * b) - zb * sum(a) - za * sum(b - zb).

#include <algorithm>
#include <ranges>

#include "compiler/index_maps.h"
#include "compiler/quantized/quantized.h"
#include "compiler/quantized/seen.h"
#include "compiler/rewrite.h"
#include "compiler/word_factors.h"
#include "ops/ops.h"
#include "tiles/tiler.h"
#include "tiles/words.h"

namespace treadle {
namespace {

using namespace ops;  // NOLINT(*-using-namespace): the rewrite is written in the array API.

/// No sum of so many products of two differences of bytes overflows an i32.
constexpr std::int64_t kDeepestExact = 1 << 15;

/// The element of a constant that has only one, however often.
std::optional<Scalar> only_element(const Node& node) {
  const auto* constant = node.as<prim::Constant>();
  if (constant == nullptr) return std::nullopt;
  for (std::int64_t i = 1; i < constant->value.count(); ++i) {
    if (constant->value[i] != constant->value[0]) return std::nullopt;
  }
  return constant->value[0];
}

/// One factor on its way to the form in which a target multiplies it.
class Side {
 public:
  Side(const Array& factor, Axes depth, Quantized parts)
      : graph_(factor.graph()),
        shape_(factor.shape()),
        depth_(std::move(depth)),
        parts_(std::move(parts)) {}

  /// Whether the zero point and the scale can be taken out of the sums.
  bool is_separable() const {
    const Index index = generic_index(shape_);
    const auto varies = [&](const std::optional<Seen>& part) {
      return part && std::ranges::any_of(
                         depth_, [&](int axis) { return part->varies(index, index[axis]); });
    };
    const auto fits_padding = [](const std::optional<Seen>& part) {
      return !part || !part->is_padded() || product(part->node().type.shape) == 1;
    };
    return fits_padding(parts_.zero) && fits_padding(parts_.scale) && !varies(parts_.zero) &&
           !varies(parts_.scale);
  }

  const Range& range() const { return parts_.range; }
  std::optional<Array> scale() const {
    return parts_.scale ? std::optional(per_line(*parts_.scale)) : std::nullopt;
  }
  /// In i32. It is nothing if it is known to be 0.
  std::optional<Array> zero() const { return zero_; }

  /// Gives the codes, and the zero point, the type `terms`. Pairs of i16 have room to subtract it.
  Array convert(DType terms) {
    int shift = 0;
    if (terms == DType::i8 && range().max > 127) shift = -128;
    if (terms == DType::u8 && range().min < 0) shift = 128;
    Array codes = cast({graph_, parts_.codes.source()}, terms);
    if (shift != 0) codes = codes + shift;  // It wraps, as the cast did.

    const auto known = parts_.zero ? only_element(parts_.zero->node()) : Scalar{DType::i32, 0};
    if (!known) {
      zero_ = cast(per_line(*parts_.zero), DType::i32) + shift;
    } else if (const std::int64_t point = known->cast(DType::i32).to_int() + shift; point != 0) {
      zero_ = constant(graph_, Scalar::from_int(DType::i32, point));
    }
    if (terms == DType::i16 && zero_ && zero_->count() == 1) {
      codes = codes - cast(reshape(*zero_, {}), terms);
      zero_.reset();
    }
    return codes;
  }

  /// Applies some of the factor's views, outermost first, to converted codes.
  Array through(std::span<const ValueId> views, Array codes) const {
    for (const ValueId view : views | std::views::reverse) {
      Primitive primitive = graph_[view].primitive;
      Arrays operands{codes};
      if (std::holds_alternative<prim::Pad>(primitive)) {
        operands.push_back(zero_ ? cast(reshape(*zero_, {}), codes.dtype())
                                 : constant(graph_, Scalar{codes.dtype(), 0}));
      }
      codes = ops::apply(std::move(primitive), operands);
    }
    return codes;
  }
  std::span<const ValueId> views() const { return parts_.codes.views(); }

 private:
  /// A scalar, or else an array like the factor whose summed axes have size 1.
  Array per_line(const Seen& part) const {
    if (const Array source(graph_, part.source()); source.count() == 1) return reshape(source, {});
    Array line = part.whole(graph_);
    for (const int axis : depth_) line = slice(line, axis, 0, 1);
    return line;
  }

  Graph& graph_;
  Shape shape_;
  Axes depth_;
  Quantized parts_;
  std::optional<Array> zero_;
};

DType left_terms(const Target& target, const Range& range) {
  if (target.byte_dot == Target::ByteDot::mixed) return DType::u8;
  if (!target.is_gpu() && target.byte_dot != Target::ByteDot::any) return DType::i16;
  return range.min < 0 ? DType::i8 : DType::u8;
}

/// The left factor with `spare` more terms on its last axis, stored so that words lie along that.
/// Of a convolution, only the image is stored.
Array stored_left(const Side& side, const Array& codes, const Dim& spare) {
  const std::span<const ValueId> views = side.views();
  const std::size_t outer = views_above_image(codes.graph(), views, spare != 0);
  const Array image = pad(side.through(views.subspan(outer), codes), -1, 0, spare);
  return side.through(views.first(outer), ops::apply(prim::Stored{}, {image}));
}

Array stored_right(const prim::Dot& dot, const Array& codes, int terms, const Target& target) {
  const Shape shape = codes.shape();
  const std::span<const Dim> sizes = shape;
  const Dim columns = product(sizes.subspan(dot.batch + dot.depth));
  const Array matrices = reshape(codes, {product(sizes.first(dot.batch)),
                                         product(sizes.subspan(dot.batch, dot.depth)), columns});
  const int width = kernel::panel_width(target, columns.constant().value_or(1024), DType::i32);
  return reshape(in_panels(matrices, width, terms), shape);
}

}  // namespace

bool is_quantized(const Graph& graph, ValueId value) {
  return match_quantized(graph, value).has_value();
}

std::optional<Array> integer_product(const prim::Dot& dot, const Array& left, const Array& right,
                                     const Target& target) {
  const DType dtype = left.dtype();
  if (dot.depth == 0 || !(is_float(dtype) || dtype == DType::i32)) return std::nullopt;
  const auto right_parts = match_quantized(left.graph(), right.id());
  const auto left_parts = right_parts ? match_quantized(left.graph(), left.id()) : std::nullopt;
  if (!left_parts) return std::nullopt;
  const Axes left_depth = axis_range(left.rank() - dot.depth, left.rank());
  const Axes right_depth = axis_range(dot.batch, dot.batch + dot.depth);
  Side a(left, left_depth, *left_parts);
  Side b(right, right_depth, *right_parts);
  if (!a.is_separable() || !b.is_separable()) return std::nullopt;
  if (is_float(dtype) &&
      left.guards().less(kDeepestExact, product(pick(right.shape(), right_depth))))
    return std::nullopt;

  const DType terms = left_terms(target, a.range());
  const int count = kernel::terms_in_word(terms);
  const Dim channels = left.size(-1);
  const Dim spare = round_up(channels, count) - channels;
  const Array rows = cast(stored_left(a, a.convert(terms), spare), DType::i32);
  const Array codes = b.through(b.views(), b.convert(DType::i8));
  const Array columns = stored_right(dot, pad(codes, right_depth.back(), 0, spare), count, target);

  // What is the same along a row or a column, shaped to broadcast against the result.
  const int rank = left.rank() + right.rank() - dot.batch - 2 * dot.depth;
  const auto by_row = [&](const Array& x) {
    if (x.rank() == 0) return x;
    return expand_dims(squeeze(x, left_depth), axis_range(left_depth[0], rank));
  };
  const auto by_column = [&](const Array& x) {
    if (x.rank() == 0) return x;
    return expand_dims(squeeze(x, right_depth), axis_range(dot.batch, left_depth[0]));
  };

  // The corrections come before the product, so that subtracting them joins its kernel.
  Arrays corrections;
  Array centred = cast(codes, DType::i32);
  if (const auto zero = b.zero()) {
    const Array sums = sum(slice(rows, -1, 0, channels), left_depth, kKeepDims);
    corrections.push_back(by_row(sums) * by_column(*zero));
    centred = centred - *zero;
  }
  if (const auto zero = a.zero())
    corrections.push_back(by_row(*zero) * by_column(sum(centred, right_depth, kKeepDims)));

  Array result = finished_product(dot, rows, cast(columns, DType::i32));
  for (const Array& correction : corrections) result = result - correction;
  const DType wide = compute_type(dtype);
  Array scale = constant(left.graph(), Scalar::from_int(wide, 1));
  if (const auto own = a.scale()) scale = scale * by_row(cast(*own, wide));
  if (const auto own = b.scale()) scale = scale * by_column(cast(*own, wide));
  return cast(cast(result, wide) * scale, dtype);
}

}  // namespace treadle
