#pragma once

#include <algorithm>
#include <bit>

#include "tiles/tiler.h"
#include "tiles/vector_loop.h"

namespace treadle::kernel {

/// A CPU's tile, which lives in the core's own cache.
class CachedTile final : public Tile {
 public:
  CachedTile(Builder& builder, std::int64_t rows, int width, DType dtype)
      : builder_(builder),
        // Register blocks may overhang, so a row has room for the widest.
        stride_(width == 1 ? 1 : width + kOverhang),
        memory_(builder.workgroup_memory(dtype, rows * stride_)) {}

  Value get(const Fragment& at) override { return load(at.row, at.column); }
  void set(const Fragment& at, Value value) override { store(at.row, at.column, value); }

  Value load(const Dim& row, const Dim& column) const {
    return builder_.load(memory_, offset(row, column), builder_.always());
  }
  void store(const Dim& row, const Dim& column, Value value) const {
    builder_.store(memory_, offset(row, column), builder_.always(), value);
  }

 private:
  static constexpr int kOverhang = 80;

  Dim offset(const Dim& row, const Dim& column) const {
    return stride_ == 1 ? row : row * stride_ + column;
  }

  Builder& builder_;
  std::int64_t stride_;
  MemoryRef memory_;
};

/// The sink that only keeps a product in a tile. A CPU's tiler knows it, and sums right there.
struct IntoTile {
  Tile* tile;

  void operator()(const Fragment& at, Value value) const { tile->set(at, value); }
};

/// A row of such tiles, walked in vectors.
class VectorRow final : public Row {
 public:
  VectorRow(Builder& builder, const Dim& row, int lanes, DType dtype)
      : builder_(builder), head_{row, 0, builder.always()}, lanes_(lanes), dtype_(dtype) {}

  const Fragment& head() const override { return head_; }

  void each(int /*width*/, const Dim& columns,
            const std::function<void(const Fragment&)>& visit) override {
    vector_loop(builder_, columns, lanes_,
                [&](const Dim& column, Value mask) { visit({head_.row, column, mask}); });
  }

  Value reduce(Fn fn, int /*width*/, const Dim& columns,
               const std::function<Value(const Fragment&)>& term) override {
    // Ignoring NaN makes a maximum one instruction.
    const auto combine = [&](Value a, Value b) {
      return fn == Fn::max ? select(a < b, b, a) : builder_.map(fn, {a, b});
    };
    const Scalar identity = Scalar::identity(fn, dtype_);
    // Several registers at a time overlap the long chains of an exponential.
    const int wide = 4 * lanes_;
    const Variable partials = builder_.variable(builder_.constant(identity, wide));
    builder_.loop(columns / wide, [&](const Dim& step) {
      const Fragment at{head_.row, step * wide + builder_.lane(wide), builder_.always()};
      partials.set(combine(partials.get(), term(at)));
    });
    const auto folded = [&](Value many) {
      for (int half = many.lanes() / 2; half >= lanes_; half /= 2)
        many = combine(slice(many, 0, half), slice(many, half, half));
      return many;
    };
    const Variable partial = builder_.variable(folded(partials.get()));
    // So does a rest whose length is known.
    const Dim rest = columns % wide;
    const auto known = static_cast<unsigned>(rest.constant().value_or(0));
    const int lanes = std::max(lanes_, static_cast<int>(std::bit_ceil(known)));
    vector_loop(builder_, rest, lanes, [&](const Dim& column, Value mask) {
      const Value next = term({head_.row, columns / wide * wide + column, mask});
      partial.set(combine(partial.get(), folded(select(mask, next, builder_.constant(identity)))));
    });
    return reduce_lanes(combine, partial.get());
  }

 private:
  Builder& builder_;
  Fragment head_;
  int lanes_;
  DType dtype_;
};

}  // namespace treadle::kernel
