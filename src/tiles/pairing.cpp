#include "tiles/pairing.h"

#include <bit>

namespace treadle::kernel::pairing {
namespace {

/// One step of the exponent, in the bits of a float.
constexpr int kBinade = 1 << 23;

Value absolute(Value value) { return value.builder->map(Fn::abs, {value}); }
Value root(Value value) { return value.builder->map(Fn::sqrt, {value}); }

/// How many terms of a column may be next to nothing.
Value most_gaps(Value depth) { return depth.like(4) + depth / depth.like(64); }

/// Over how many terms a row must be spread, which is its squared 1-norm over its squared 2-norm.
/// That is more than twice the gaps of a column, so those cannot hide the row.
Value least_spread(Value depth) { return depth.like(8) + depth / depth.like(16); }

/// Whether a row or column is far from the limits of f32, and has no large terms that meet in a
/// pair. For independent terms, the excess may be seven standard deviations. NaN fails.
Value is_tame(Value squares, Value excess, Value depth) {
  return (squares.like(0x1p-60) < squares) & (squares < squares.like(0x1p60)) &
         (absolute(excess) * root(depth) <= squares * squares.like(4));
}

/// The columns of one packed panel, as the lanes of a vector.
class PanelColumns {
 public:
  PanelColumns(Builder& builder, MemoryRef memory, const Dim& first, const Dim& depth, int width)
      : b_(builder),
        memory_(memory),
        first_(first + builder.lane(width)),
        depth_(depth),
        count_(cast(builder.value(depth), DType::f32)),
        width_(width) {}

  void prepare() {
    const Variable squares = zeros();
    const Variable excess = zeros();
    b_.loop(ceil_div(depth_, kStep), [&](const Dim& step) {
      const auto at = [&](int i) { return term(step * kStep + i); };
      squares.set(squares.get() + fma(at(0), at(0), fma(at(1), at(1), at(2) * at(2))));
      excess.set(fma(at(0), at(1), excess.get()));
    });
    const Value wanted = shift_for(squares.get());
    const Value scale = factor_of(wanted);
    // Only scaling up leaves the bits of a zero next to nothing.
    const Value suits = (wanted.like(0) < wanted) & is_tame(squares.get(), excess.get(), count_) &
                        are_even(root(squares.get() / count_), scale);
    const Value shift = select(suits, wanted, wanted.like(0));
    store(kShift, shift);
    store(kExcess, bitcast(excess.get() * scale * scale, DType::i32));
    b_.loop(depth_, [&](const Dim& i) { store(kFirstTerm + i, load(kFirstTerm + i) + shift); });
  }

 private:
  /// Whether they are like trained weights, which are dense and of one magnitude. With others, the
  /// errors could be large beside the terms, or users may count on exact results.
  Value are_even(Value typical, Value scale) const {
    const Value least = typical / typical.like(256);
    // This leaves integers whole, and makes them so if they are small ones times a power of two.
    const Value finer = b_.map(Fn::max, {scale / scale.like(4), scale.like(1)});
    const Variable gaps = zeros();
    const Variable drops = zeros();
    const Variable fractions = zeros();
    b_.loop(depth_, [&](const Dim& i) {
      const Value size = absolute(term(i));
      gaps.set(gaps.get() + select(size < least, size.like(1), size.like(0)));
      // The bits of a float are nearly its logarithm.
      const Value counted = bitcast(select(size < least, least, size), DType::i32);
      drops.set(drops.get() + cast(bitcast(typical, DType::i32) - counted, DType::f32));
      const Value units = size * finer;
      fractions.set(fractions.get() + (units - b_.map(Fn::floor, {units})));
    });
    // The geometric mean lies 0.9 binades below the root mean square for normal numbers, and not
    // at all for signs or a constant.
    const Value binades = drops.get() / (count_ * count_.like(kBinade));
    return (gaps.get() <= most_gaps(count_)) & (binades.like(0.125) < binades) &
           (binades < binades.like(2)) & (binades.like(0) < fractions.get());
  }

  Variable zeros() const { return b_.variable(b_.constant(Scalar{DType::f32, 0}, width_)); }
  Value load(const Dim& row) const { return b_.load(memory_, first_ + row * width_, b_.always()); }
  Value term(const Dim& i) const { return bitcast(load(kFirstTerm + i), DType::f32); }
  void store(const Dim& row, Value bits) const {
    b_.store(memory_, first_ + row * width_, b_.always(), bits);
  }

  Builder& b_;
  MemoryRef memory_;
  Dim first_;
  Dim depth_;
  Value count_;  ///< The depth, as a float.
  int width_;
};

}  // namespace

Value shift_for(Value squares) {
  constexpr int kHalfExponent = (127 + 40) / 2;
  const Value bits = bitcast(squares, DType::i32);
  return (bits.like(kHalfExponent) - bits / bits.like(2 * kBinade)) * bits.like(kBinade);
}

Value factor_of(Value shift) {
  return bitcast(shift + shift.like(std::bit_cast<std::int32_t>(1.0F)), DType::f32);
}

Value row_suits(Value magnitudes, Value squares, Value excess, std::int64_t depth) {
  const Value count = squares.like(static_cast<double>(depth));
  return is_tame(squares, excess, count) &
         (squares * least_spread(count) <= magnitudes * magnitudes);
}

void prepare_panel(Builder& builder, MemoryRef memory, const Dim& first, const Dim& depth,
                   int width) {
  PanelColumns(builder, memory, first, depth, width).prepare();
}

}  // namespace treadle::kernel::pairing
