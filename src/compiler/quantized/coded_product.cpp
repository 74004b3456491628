// Products by weights of few bits. Whatever a file's format is, its decoding ends in arithmetic on
// small integers and on values that blocks of them share. All before that runs once, and leaves
// both in a layout that suits the target. Only that arithmetic runs in the product.

#include <bit>
#include <numeric>

#include "compiler/quantized/quantized.h"
#include "compiler/quantized/seen.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"
#include "schedules/decoding.h"
#include "schedules/thin.h"

namespace treadle {
namespace {

using namespace ops;  // NOLINT(*-using-namespace): the rewrite is written in the array API.

constexpr int kWordBits = 32;
constexpr int kMantissaBits = 23;
/// With shorter blocks, their scales would outweigh what the codes save.
constexpr int kShortestBlock = 8;
/// The products of longer blocks might not be exact as floats.
constexpr int kLongestExact = 256;
/// How many steps of arithmetic a decoding may have.
constexpr int kMostSteps = 6;

Array shifted_left(const Operand& x, const Operand& by) { return map(Fn::shift_left, {x, by}); }
Array shifted_right(const Operand& x, const Operand& by) { return map(Fn::shift_right, {x, by}); }

/// `(codes - zero) * scale + offset`. All are [depth, whole panels of columns], or scalars.
struct Coded {
  Array codes;  ///< In u32.
  int bits;
  Array zero;
  Array scale;
  std::optional<Array> offset;
  std::int64_t block;  ///< So many consecutive weights share all but their codes.

  /// A code becomes a float as the leading bits of a mantissa, which needs no conversion.
  Array floats() const {
    const Scalar lead = Scalar::from_int(DType::f32, 1 << bits);
    const Array pattern = shifted_left(codes, kMantissaBits - bits) | lead.bits;
    const Array steps = ops::apply(prim::Bitcast{DType::f32}, {pattern}) - (zero + (1 << bits));
    return offset ? map(Fn::fma, {steps, scale, *offset}) : steps * scale;
  }
};

/// Writes the decoding of a [depth, columns] factor anew, in f32, on top of packed values.
class Recoder {
 public:
  Recoder(const Array& factor, int width)
      : graph_(factor.graph()), shape_(factor.shape()), depth_(shape_[0]), width_(width) {}

  std::optional<Coded> recode(const Seen& seen, int steps = 0) const {
    const Node node = seen.node();
    if (is_integer(node.type.dtype)) return codes(seen);
    if (steps == kMostSteps || !(node.is(Fn::mul) || node.is(Fn::add) || node.is(Fn::sub)))
      return std::nullopt;
    const int side = block_of(seen.operand(0)) < kShortestBlock ? 0 : 1;
    const Seen other = seen.operand(1 - side);
    if (block_of(other) < kShortestBlock || (side == 1 && node.is(Fn::sub))) return std::nullopt;
    auto coded = recode(seen.operand(side), steps + 1);
    if (!coded || coded->offset) return std::nullopt;
    coded->block = std::gcd(coded->block, block_of(other));
    const Array value = node.is(Fn::sub) ? -shared(other) : shared(other);
    if (node.is(Fn::mul)) {
      coded->scale = coded->scale * value;
    } else if (coded->scale.id() == number(1).id()) {
      coded->zero = coded->zero - value;
    } else {
      coded->offset = value;
    }
    return coded;
  }

 private:
  std::int64_t block_of(const Seen& seen) const { return seen.block_along(shape_, 0); }
  Array number(std::int64_t value) const {
    return constant(graph_, Scalar::from_int(DType::f32, value));
  }

  Array packed(const Array& matrix) const {
    const Array whole = pad(matrix, 1, 0, round_up(shape_[1], width_) - shape_[1]);
    return squeeze(in_panels(expand_dims(whole, {0}), width_), {0});
  }
  /// The factor in which each row of `compact` stands for `block` rows.
  Array expanded(const Array& compact, const Dim& block) const {
    return slice(repeat(compact, 0, block), 0, 0, depth_);
  }
  /// `count` multiples of `step`, again and again down `rows`. Being a view of an iota, they are
  /// constants in a kernel that unrolls them.
  Array shifts(int count, int step, const Dim& rows) const {
    const Array some = cast(slice(iota(graph_, kWordBits), 0, 0, count, step), DType::u32);
    return slice(tile(expand_dims(some, {1}), {ceil_div(rows, count), 1}), 0, 0, rows);
  }

  /// A value that blocks share. Scales that have scales of their own stay so.
  Array shared(const Seen& seen, int steps = 0) const {
    if (const auto element = uniform_value(graph_, seen.source()))
      return constant(graph_, element->cast(DType::f32));
    const std::int64_t block = block_of(seen);
    if (steps < kMostSteps && seen.node().is(Fn::mul) && is_float(seen.node().type.dtype)) {
      const auto [fine, coarse] =
          std::minmax({block_of(seen.operand(0)), block_of(seen.operand(1))});
      if (coarse > fine && fine >= block)
        return shared(seen.operand(0), steps + 1) * shared(seen.operand(1), steps + 1);
    }
    Array compact = slice(seen.whole(graph_), 0, 0, ceil_div(depth_, block), block);
    if (const auto range = whole_range(graph_, seen.source()); range && is_byte(*range))
      compact = cast(compact, range->min < 0 ? DType::i8 : DType::u8);
    return cast(expanded(packed(compact), block), DType::f32);
  }

  /// Stores fields of `bits` bits, a power of two, in words. Gives words with four of them, one to
  /// a byte, which takes only a shift and a mask.
  Array plane(const Array& fields, int bits) const {
    const int layers = 8 / bits;
    const Dim words = ceil_div(depth_, 4 * layers);
    // Files keep the weights of a column together, and so they are read.
    const Array lines = transpose(pad(fields, 0, 0, words * 4 * layers - depth_), {1, 0});
    const Array number = cast(iota(graph_, 4 * layers), DType::u32);
    const Array places = (number & 3) * 8 + shifted_right(number, 2) * bits;
    const Array joined = sum(shifted_left(split_axis(lines, 1, {words, 4 * layers}), places), {2});
    const Array stored = repeat(packed(transpose(joined, {1, 0})), 0, layers);
    const Array fours = shifted_right(stored, shifts(layers, bits, words * layers));
    return slice(fours & 0x01010101LL * ((1 << bits) - 1), 0, 0, ceil_div(depth_, 4));
  }

  std::optional<Coded> codes(const Seen& seen) const {
    const Range range = whole_range(graph_, seen.source()).value();
    if (range.max - range.min > 255 || block_of(seen) > 1) return std::nullopt;
    auto bits = static_cast<int>(std::bit_width<std::uint64_t>((range.max - range.min) | 1));
    if (bits == 7) bits = 8;
    const Array numbers = cast(cast(seen.whole(graph_), DType::i32) - range.min, DType::u32);
    std::optional<Array> words;
    for (int done = 0; done < bits;) {
      const auto some = static_cast<int>(std::bit_floor<unsigned>(bits - done));
      const Array part = plane(shifted_right(numbers, done) & ((1 << some) - 1), some);
      words = words ? *words | shifted_left(part, done) : part;
      done += some;
    }
    const Array bytes = shifted_right(expanded(words.value(), 4), shifts(4, 8, depth_));
    return Coded{
        bytes & ((1 << bits) - 1), bits, number(-range.min), number(1), {}, depth_.value()};
  }

  Graph& graph_;
  Shape shape_;
  Dim depth_;
  int width_;
};

/// The product as a sum over blocks of products of integers, if `left` is signed bytes with a scale
/// for each block. A GPU's matrix units are faster at all but few rows.
std::optional<Array> by_blocks(const Array& left, const Coded& weights, const Target& target) {
  Graph& graph = left.graph();
  const auto parts = match_quantized(graph, left.id());
  if (!parts || parts->zero || !parts->scale || parts->codes.is_padded() || parts->range.max > 127)
    return std::nullopt;
  const int last = left.rank() - 1;
  const std::int64_t depth = weights.codes.size(0).value();
  const std::int64_t block =
      std::gcd(std::gcd(depth, kLongestExact),
               std::gcd(weights.block, parts->scale->block_along(left.shape(), last)));
  if (block < kShortestBlock || block == depth ||
      (target.is_gpu() && left.guards().less(kernel::kMostThinBlockRows, left.count() / depth))) {
    return std::nullopt;
  }
  const Shape blocks{depth / block, block};
  const Array bytes = split_axis(cast(parts->codes.whole(graph), DType::i8), last, blocks);
  // These are [blocks, rows..., 1] and [blocks, 1..., columns]. A CPU takes all the rows of one
  // block before the next, and stores them so.
  const auto by_row = [&](const Array& x) {
    const Array moved = move_axis(x, last, 0);
    return target.is_gpu() ? moved : ops::apply(prim::Stored{}, {moved});
  };
  const Array kept = target.is_gpu() ? ops::apply(prim::Stored{}, {bytes}) : bytes;
  const auto by_column = [&](const Array& x) {
    if (x.rank() == 0) return x;
    return expand_dims(slice(x, 0, 0, blocks[0], block), axis_range(1, last + 1));
  };
  const Array scales = slice(split_axis(parts->scale->whole(graph), last, blocks), -1, 0, 1);
  const Array codes = cast(cast(split_axis(weights.codes, 0, blocks), DType::u8), DType::i32);
  const Array sums = by_row(cast(sum(cast(kept, DType::i32), {-1}, kKeepDims), DType::f32));
  Array terms =
      cast(ops::apply(prim::Dot{1, 1}, {cast(by_row(kept), DType::i32), codes}), DType::f32);
  if (uniform_value(graph, weights.zero.id()) != Scalar{DType::f32, 0})
    terms = map(Fn::fma, {sums, by_column(-weights.zero), terms});
  terms = terms * by_column(weights.scale);
  if (weights.offset) terms = map(Fn::fma, {sums, by_column(*weights.offset), terms});
  return sum(terms * by_row(cast(scales, DType::f32)), {0});
}

/// The first axis of `factor` is its depth, and the others its columns.
std::optional<Coded> recode(const Array& factor, const Target& target) {
  if (compute_type(factor.dtype()) != DType::f32 ||
      factor.size(0).constant().value_or(0) < kWordBits || !factor.count().is_constant()) {
    return std::nullopt;
  }
  const Array matrix = reshape(factor, {factor.size(0), factor.count() / factor.size(0)});
  const Seen seen(factor.graph(), matrix.id());
  if (seen.is_padded()) return std::nullopt;
  return Recoder(matrix, kernel::coded_panel_width(target)).recode(seen);
}

/// `x`, whose last axis is whole panels, with the columns and the type of `factor`.
Array unpadded(const Array& x, const Array& factor) {
  const Shape shape = factor.shape();
  const Shape columns(shape.begin() + 1, shape.end());
  return cast(split_axis(slice(x, -1, 0, product(columns)), -1, columns), factor.dtype());
}

}  // namespace

std::optional<Array> coded_product(const Array& left, const Array& right, const Target& target) {
  const auto weights = recode(right, target);
  if (!weights) return std::nullopt;
  if (const auto product = by_blocks(left, *weights, target)) return unpadded(*product, right);
  return ops::apply(prim::Dot{0, 1}, {left, unpadded(weights->floats(), right)});
}

std::optional<Array> coded_lookup(const Array& matrix, const Array& columns, const Target& target) {
  const auto weights = recode(matrix, target);
  if (!weights) return std::nullopt;
  return ops::apply(prim::Gather{{0, prim::kIndexed}},
                    {unpadded(weights->floats(), matrix), columns});
}

}  // namespace treadle
