// Products by weights of few bits. Whatever a file's format is, its decoding ends in arithmetic on
// small integers and on values that blocks of them share. All before that runs once, and leaves
// both in a layout that suits the target. Only that arithmetic runs in the product.

#include <bit>

#include "compiler/index_maps.h"
#include "compiler/quantized/quantized.h"
#include "compiler/quantized/seen.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"
#include "schedules/decoding.h"

namespace treadle {
namespace {

using namespace ops;  // NOLINT(*-using-namespace): the rewrite is written in the array API.

constexpr int kWordBits = 32;
constexpr int kMantissaBits = 23;
/// With shorter blocks, their scales would outweigh what the codes save.
constexpr int kShortestBlock = 8;
constexpr int kLongestBlock = 1024;
/// How many steps of arithmetic a decoding may have.
constexpr int kMostSteps = 6;

/// Writes the decoding of a [depth, columns] factor anew, in f32, on top of packed values.
class Recoder {
 public:
  Recoder(const Array& factor, int width)
      : graph_(factor.graph()), depth_(factor.size(0)), columns_(factor.size(1)), width_(width) {}

  /// `codes - zero`, which stays apart so that it can absorb a zero point.
  struct Weights {
    Array codes;
    std::optional<Array> zero;

    Array value() const { return zero ? codes - *zero : codes; }
  };

  std::optional<Weights> weights(const Seen& seen, int steps = 0) const {
    const Node node = seen.node();
    if (is_integer(node.type.dtype)) return codes(seen);
    if (steps == kMostSteps || !(node.is(Fn::mul) || node.is(Fn::add) || node.is(Fn::sub)))
      return std::nullopt;
    const int side = block_of(seen.operand(0)) < kShortestBlock ? 0 : 1;
    const Seen other = seen.operand(1 - side);
    if (block_of(other) < kShortestBlock || (side == 1 && node.is(Fn::sub))) return std::nullopt;
    const auto inner = weights(seen.operand(side), steps + 1);
    if (!inner) return std::nullopt;
    if (node.is(Fn::sub) && inner->zero && whole_range(graph_, other.source()))
      return Weights{inner->codes, *inner->zero + shared(other)};
    return Weights{map(node.as<prim::Map>()->fn, {inner->value(), shared(other)})};
  }

 private:
  /// How many consecutive weights of a column share each element.
  std::int64_t block_of(const Seen& seen) const {
    const Index index = generic_index({depth_, columns_});
    if (!seen.varies(index, index[0])) return depth_.value();
    std::int64_t block = kLongestBlock;
    for (; block > 1; block /= 2) {
      if (block >= depth_.value()) continue;
      const Index parts = generic_index({ceil_div(depth_, block), block, columns_});
      if (!seen.varies({parts[0] * block + parts[1], parts[2]}, parts[1])) break;
    }
    return block;
  }

  /// The factor in which each row of `compact` stands for `block` rows.
  Array expanded(const Array& compact, const Dim& block) const {
    const Array stored = in_panels(expand_dims(compact, {0}), width_);
    return slice(repeat(squeeze(stored, {0}), 0, block), 0, 0, depth_);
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
    const Array compact = slice(seen.whole(graph_), 0, 0, ceil_div(depth_, block), block);
    return cast(expanded(compact, block), DType::f32);
  }

  /// Packs fields of `bits` bits, which is a power of two, into words, and takes them out again.
  Array plane(const Array& fields, int bits) const {
    const int count = kWordBits / bits;
    const Dim words = ceil_div(depth_, count);
    // A view of an iota is known to a kernel that unrolls it.
    const Array shifts = cast(slice(iota(graph_, kWordBits), 0, 0, count, bits), DType::u32);
    // Files keep the weights of a column together, and so they are read.
    const Array lines = transpose(pad(fields, 0, 0, words * count - depth_), {1, 0});
    const Array packed =
        sum(map(Fn::shift_left, {split_axis(lines, 1, {words, count}), shifts}), {2});
    const Array places = slice(tile(expand_dims(shifts, {1}), {words, 1}), 0, 0, depth_);
    return map(Fn::shift_right, {expanded(transpose(packed, {1, 0}), count), places}) &
           ((1 << bits) - 1);
  }

  /// A code becomes a float as the leading bits of a mantissa, which needs no conversion.
  std::optional<Weights> codes(const Seen& seen) const {
    const Range range = whole_range(graph_, seen.source()).value();
    if (range.max - range.min > 255 || block_of(seen) > 1) return std::nullopt;
    auto bits = static_cast<int>(std::bit_width<std::uint64_t>((range.max - range.min) | 1));
    if (bits == 7) bits = 8;
    const Array numbers = cast(cast(seen.whole(graph_), DType::i32) - range.min, DType::u32);
    const Scalar lead = Scalar::from_int(DType::f32, 1 << bits);
    Array pattern = constant(graph_, Scalar{DType::u32, lead.bits});
    for (int done = 0; done < bits;) {
      const auto some = static_cast<int>(std::bit_floor<unsigned>(bits - done));
      const Array fields = map(Fn::shift_right, {numbers, done}) & ((1 << some) - 1);
      pattern = pattern | map(Fn::shift_left, {plane(fields, some), kMantissaBits - bits + done});
      done += some;
    }
    return Weights{ops::apply(prim::Bitcast{DType::f32}, {pattern}),
                   constant(graph_, Scalar::from_int(DType::f32, (1 << bits) - range.min))};
  }

  Graph& graph_;
  Dim depth_;
  Dim columns_;
  int width_;
};

}  // namespace

std::optional<Array> coded_product(const prim::Dot& dot, const Array& left, const Array& right,
                                   const Target& target) {
  // A convolution uses each weight too often to gain, and would lose its own fast forms.
  if (dot != prim::Dot{0, 1} || compute_type(right.dtype()) != DType::f32 ||
      right.size(0).constant().value_or(0) < kWordBits || !right.count().is_constant()) {
    return std::nullopt;
  }
  const Array matrix = reshape(right, {right.size(0), right.count() / right.size(0)});
  const Seen seen(right.graph(), matrix.id());
  if (seen.is_padded()) return std::nullopt;
  const auto weights = Recoder(matrix, kernel::coded_panel_width(target)).weights(seen);
  if (!weights) return std::nullopt;
  return finished_product(dot, left, cast(reshape(weights->value(), right.shape()), right.dtype()));
}

}  // namespace treadle
