#include "tiles/vector_thin.h"

#include <algorithm>
#include <bit>

#include "tiles/vector_loads.h"
#include "tiles/vector_loop.h"

namespace treadle::kernel {
namespace {

bool is_consecutive(Builder& builder, const Factor& factor, const Dim& outer, const Dim& depth) {
  const int before = builder.scattered_accesses();
  factor.read(outer, {depth}, builder.always());
  return builder.scattered_accesses() == before;
}

/// One row of a product.
struct ThinRow {
  Builder& builder;
  const TileProduct& product;
  const Tiler::Sink& sink;
  Dim row;

  Value zeros(int lanes) const {
    return builder.constant(Scalar{compute_type(product.factors), 0}, lanes);
  }
  Value left(const Dim& depth, Value mask) const {
    const Value value = product.left.tile != nullptr ? product.left.tile->get({row, depth, mask})
                                                     : product.left.read(row, {depth}, mask);
    return select(mask, value, value.like(0));
  }
  Value right(const Dim& column, const Dim& depth, Value mask) const {
    const Value value = product.right.read(column, {depth}, mask);
    return select(mask, value, value.like(0));
  }
  void prefetch(const Dim& column, const Dim& depth) const {
    if (const auto source = builder.source_of(right(column, depth, builder.always())))
      builder.prefetch(source->memory, source->offset, 2);
  }

  /// Adds up the right factor's rows, each times an element of the left.
  void along_columns(int lanes) const {
    const auto most = static_cast<std::uint64_t>(product.columns.range().max);
    const int width =
        static_cast<int>(std::bit_ceil(std::clamp<std::uint64_t>(most, lanes, kThinWidth)));
    vector_loop(builder, product.columns, width, [&](const Dim& column, Value mask) {
      const Variable total = builder.variable(zeros(width));
      builder.loop(product.depth[0], [&](const Dim& depth) {
        total.set(fma(left(depth, builder.always()), right(column, depth, mask), total.get()));
      });
      sink({row, column, mask}, total.get());
    });
  }

  /// Takes a dot product for each lane, and then adds across all of them at once.
  void along_depth(int lanes) const {
    const Dim lane = builder.lane(lanes);
    builder.loop(ceil_div(product.columns, lanes), [&](const Dim& step) {
      const Dim first = step * lanes;
      const Dim later = builder.min(first + 2 * lanes, product.columns - lanes);
      std::vector<Variable> totals;
      std::vector<Dim> columns;
      for (int i = 0; i < lanes; ++i) {
        totals.push_back(builder.variable(zeros(lanes)));
        columns.push_back(builder.min(first + i, product.columns - 1));
      }
      vector_loop(builder, product.depth[0], lanes, [&](const Dim& depth, Value mask) {
        for (int i = 0; i < lanes; ++i) {
          prefetch(later + i, depth - lane);
          totals[i].set(fma(left(depth, mask), right(columns[i], depth, mask), totals[i].get()));
        }
      });
      std::vector<Value> parts(lanes);
      std::ranges::transform(totals, parts.begin(), &Variable::get);
      parts = transposed(std::move(parts));
      for (int half = lanes / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; ++i) parts[i] = parts[i] + parts[i + half];
      }
      sink({row, first + lane, builder.less(first + lane, product.columns)}, parts[0]);
    });
  }
};

}  // namespace

bool can_multiply_thinly(Builder& builder, const TileProduct& product, int lanes) {
  if (product.right.packed || product.depth.size() != 1 || !is_float(product.factors)) return false;
  const Dim lane = builder.lane(lanes);
  return is_consecutive(builder, product.right, lane, 0) ||
         (is_consecutive(builder, product.right, 0, lane) &&
          (product.left.tile != nullptr || is_consecutive(builder, product.left, 0, lane)));
}

void multiply_thinly(Builder& builder, const TileProduct& product, int lanes,
                     const Tiler::Sink& sink) {
  const bool by_columns = is_consecutive(builder, product.right, builder.lane(lanes), 0);
  builder.loop(product.rows, [&](const Dim& number) {
    const ThinRow row{builder, product, sink, number};
    by_columns ? row.along_columns(lanes) : row.along_depth(lanes);
  });
}

}  // namespace treadle::kernel
