#include "schedules/product.h"

#include <limits>

#include "schedules/prefetch.h"
#include "tiles/maths.h"

namespace treadle::kernel {
namespace {

/// A factor as one block sees it, whose first row or column is `first`.
Factor from(const ReadFactor& read, const Dim& batch, const Dim& first, bool packed = false) {
  const auto shifted = [&read, batch, first](const Dim& outer, const Index& depth, Value mask) {
    return read(batch, first + outer, depth, mask);
  };
  return {.read = shifted, .packed = packed};
}

/// How much of the block that starts at `first` lies inside `size`.
Dim extent(Builder& builder, const Dim& size, const Dim& first, int block) {
  return size % block == 0 ? block : builder.min(size - first, block);
}

/// A copy of a shallow left factor. A CPU reads it once for each panel of the right, and rows that
/// lie a power of two apart would collide in its cache.
std::unique_ptr<Tile> gather(Tiler& tiler, const Factor& left, const Dim& rows,
                             const ProductShape& shape) {
  constexpr int kDeepest = 256;
  const std::int64_t depth = shape.depth[0].constant().value_or(0);
  if (depth < 2 || depth > kDeepest) return nullptr;
  const int width = static_cast<int>(depth);
  auto tile = tiler.tile(width, compute_type(shape.factors));
  tiler.each_row(rows, [&](Row& row) {
    row.each(width, width, [&](const Fragment& part) {
      tile->set(part, left.read(part.row, {part.column}, part.mask));
    });
  });
  return tile;
}

}  // namespace

void schedule(const Context& context, const Product& product) {
  Builder& builder = context.builder;
  const ProductShape& shape = product.shape;
  const auto tiler = make_tiler(builder, context.target, context.guards);
  const Blocking block = tiler->block_product(shape, product.packed);

  Shape grid{shape.batch, ceil_div(shape.rows, block.rows), ceil_div(shape.columns, block.columns)};
  // Swapping two axes of the grid is its own inverse.
  const auto reorder = [&](Shape& axes) {
    if (block.rows_vary_first) {
      std::swap(axes[1], axes[2]);
    } else if (shape.interleaved) {
      std::swap(axes[0], axes[1]);
    }
  };
  reorder(grid);
  Index at = coordinates(builder, builder.workgroups(treadle::product(grid), block.threads), grid);
  reorder(at);
  const Dim row = at[1] * block.rows;
  const Dim column = at[2] * block.columns;

  tiler->multiply(
      {from(product.left, at[0], row), from(product.right, at[0], column, product.packed),
       extent(builder, shape.rows, row, block.rows),
       extent(builder, shape.columns, column, block.columns), shape.depth, shape.factors},
      [&](const Fragment& part, Value sum) {
        const auto write = [&] {
          product.write({at[0], row + part.row, column + part.column, part.mask}, sum);
        };
        // A CPU's panel touches a line or a few of each row, which the hardware does not follow.
        const bool narrow = !context.target.is_gpu() && shape.columns.range().max > block.columns;
        narrow && !block.rows_vary_first ? prefetching_along(builder, block.columns, write)
                                         : write();
      });
}

// The softmax is computed online: each row keeps the largest logit so far and the sum of weights
// relative to it, and rescales what it has gathered whenever the largest grows.
void schedule(const Context& context, const Attention& attention) {
  Builder& builder = context.builder;
  const ProductShape& shape = attention.scores;
  const int width = attention.value_width;
  const auto tiler = make_tiler(builder, context.target, context.guards);
  const Blocking block = tiler->block_chain(shape, width);

  const Shape grid{shape.batch, ceil_div(shape.rows, block.rows)};
  const Index at = coordinates(builder, builder.workgroups(product(grid), block.threads), grid);
  const Dim& batch = at[0];
  const Dim first_row = at[1] * block.rows;
  const Dim rows = extent(builder, shape.rows, first_row, block.rows);

  const DType dtype = compute_type(shape.factors);
  const Value zero = builder.constant(dtype, 0);
  const Value lowest = builder.constant(dtype, -std::numeric_limits<double>::infinity());
  const auto exp = [&](Value x) { return softmax_weight(x, context.target); };
  const auto weights = tiler->tile(block.columns, dtype);
  const auto mixed = tiler->tile(width, dtype);
  const auto largest = tiler->tile(1, dtype);
  const auto previous = tiler->tile(1, dtype);
  const auto total = tiler->tile(1, dtype);
  tiler->each_row(rows, [&](Row& row) {
    largest->set(row.head(), lowest);
    total->set(row.head(), zero);
    row.each(width, width, [&](const Fragment& part) { mixed->set(part, zero); });
  });

  Factor queries = from(attention.queries, batch, first_row);
  const auto gathered = context.target.is_gpu() ? nullptr : gather(*tiler, queries, rows, shape);
  if (gathered) queries = {.tile = gathered.get()};

  builder.loop(ceil_div(shape.columns, block.columns), [&](const Dim& step) {
    const Dim first_key = step * block.columns;
    const Dim keys = extent(builder, shape.columns, first_key, block.columns);
    const Factor values{.read = [&](const Dim& column, const Index& key, Value mask) {
      return attention.values(batch, column, {first_key + key[0]}, mask);
    }};
    const TileProduct mixing{{.tile = weights.get()}, values, rows, width, {keys}, shape.factors};
    tiler->announce(mixing);
    tiler->multiply(
        {queries, from(attention.keys, batch, first_key), rows, keys, shape.depth, shape.factors},
        [&](const Fragment& part, Value score) {
          const Cell cell{batch, first_row + part.row, first_key + part.column, part.mask};
          weights->set(part, select(part.mask, attention.logits(cell, score), lowest));
        });

    // Two walks over the rows keep each short enough for a CPU to overlap one row with the next.
    const auto logit = [&](const Fragment& part) { return weights->get(part); };
    tiler->each_row(rows, [&](Row& row) {
      const Value before = largest->get(row.head());
      previous->set(row.head(), before);
      const Value own = row.reduce(Fn::max, block.columns, keys, logit);
      largest->set(row.head(), select(before < own, own, before));
    });
    tiler->each_row(rows, [&](Row& row) {
      const Value now = largest->get(row.head());
      // While every key is masked, any finite base gives the right weights: zeros.
      const Value base = select(now <= lowest, zero, now);
      const Value sum = row.reduce(Fn::add, block.columns, keys, [&](const Fragment& part) {
        const Value weight = exp(logit(part) - base);
        weights->set(part, weight);
        return weight;
      });
      if (step == 0) {  // There is only one block of keys.
        total->set(row.head(), sum);
        return;
      }
      const Value scale = exp(previous->get(row.head()) - base);
      total->set(row.head(), fma(total->get(row.head()), scale, sum));
      row.each(width, width,
               [&](const Fragment& part) { mixed->set(part, mixed->get(part) * scale); });
    });

    tiler->accumulate(mixing, *mixed);
  });

  tiler->each_row(rows, [&](Row& row) {
    const Value sum = total->get(row.head());
    const Value inverse = sum.like(1) / sum;
    row.each(width, width, [&](const Fragment& part) {
      Value result = mixed->get(part) * inverse;
      if (attention.nan_is_zero) result = select(zero < sum, result, zero);
      attention.write({batch, first_row + part.row, part.column, part.mask}, result);
    });
  });
}

}  // namespace treadle::kernel
