#include "schedules/product.h"

#include "schedules/planned_product.h"
#include "schedules/prefetch.h"

namespace treadle::kernel {

Factor factor_from(const ReadFactor& read, const Dim& batch, const Dim& first, bool packed) {
  const auto shifted = [&read, batch, first](const Dim& outer, const Index& depth, Value mask) {
    return read(batch, first + outer, depth, mask);
  };
  return {.read = shifted, .packed = packed};
}

Dim block_extent(Builder& builder, const Dim& size, const Dim& first, int block) {
  return size % block == 0 ? block : builder.min(size - first, block);
}

void schedule(const Context& context, const Product& product) {
  schedule(context, product, *make_tiler(context.builder, context.target, context.guards));
}

void schedule(const Context& context, const Product& product, Tiler& tiler) {
  Builder& builder = context.builder;
  const ProductShape& shape = product.shape;
  const Blocking block = tiler.block_product(shape, product.packed);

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

  Factor right = factor_from(product.right, at[0], column, product.packed);
  if (shape.paired) {
    right.notes = [&](const Dim& within, const Dim& number) {
      return product.notes(at[0], column + within, number);
    };
  }
  tiler.multiply(
      {factor_from(product.left, at[0], row), right,
       block_extent(builder, shape.rows, row, block.rows),
       block_extent(builder, shape.columns, column, block.columns), shape.depth, shape.factors},
      [&](const Fragment& part, Value sum) {
        const auto write = [&] {
          product.write({at[0], row + part.row, column + part.column, part.mask}, sum);
        };
        if (context.target.is_gpu() || shape.columns.range().max <= block.columns) return write();
        // A CPU's panel touches a line or a few of each row, which the hardware does not follow.
        // So it fetches those of the next rows, and of the next panel if that is what follows.
        prefetching(builder, part.row, 1, [&] {
          block.rows_vary_first ? write() : prefetching_along(builder, block.columns, write);
        });
      });
}

}  // namespace treadle::kernel
