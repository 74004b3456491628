#pragma once

#include <vector>

#include "tiles/tiler.h"

namespace treadle::kernel {

/// Of a core.
inline constexpr int kRegisters = 65536;

/// How a GPU workgroup computes its block of a product.
struct ThreadPlan {
  /// With none, threads multiply and add in the layout that matrix instructions have.
  Target::Matrix matrix = Target::Matrix::none;
  int rows = 16;
  int columns = 16;
  int depth = 16;  ///< How much of the depth is in the workgroup's memory as one slab.
  /// How many subgroups share each axis.
  int row_groups = 1;
  int column_groups = 1;
  int depth_groups = 1;
  int stages = 2;     ///< How many slabs of each factor there is room for.
  int parts = 1;      ///< See `Kernel::parts`. Each takes a stretch of the depth.
  int residents = 0;  ///< See `Kernel::residents`.
  /// Whether weights beyond the first slabs are called into the cache at once.
  bool prefetches = false;
  bool rows_vary_first = false;  ///< See `Blocking`.
  /// Whether factors may go straight to the workgroup's memory, or must pass through registers.
  bool copies = true;
  bool boxes = false;          ///< Whether the factors that are plain matrices come as `Boxes`.
  std::optional<DType> terms;  ///< See `ProductShape`.
  /// Whether a chain has room to keep its left factors, and the right ones of two rounds.
  bool overlaps = false;

  int threads() const { return 32 * row_groups * column_groups * depth_groups; }
  /// Whether several threads have a share of each sum.
  bool splits_depth() const { return depth_groups * parts > 1; }
};

/// A `ProductShape` for one choice of sizes.
struct ProductSizes {
  std::int64_t batch;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  DType factors;
  int epilogue = 0;
  std::optional<DType> terms;
  bool decodes = false;
};

ProductSizes example_sizes(const ProductShape& shape, const Guards& guards);
/// A plan is right for any sizes, but quick only near its own. So guards sort symbolic rows into a
/// few classes, and this gives the middle of the example's.
ProductSizes typical_sizes(const ProductShape& shape, Guards& guards);

/// The plans that are worth considering for a product, and fit the target.
std::vector<ThreadPlan> product_plans(const ProductSizes& sizes, const Target& target);
/// The same for a target without copies, and the estimate for one of those.
std::vector<ThreadPlan> register_fed_plans(const ProductSizes& sizes, const Target& target);
double register_fed_microseconds(const ThreadPlan& plan, const ProductSizes& sizes,
                                 const Target& target);
/// An estimate of how long the product takes.
double microseconds(const ThreadPlan& plan, const ProductSizes& sizes, const Target& target);
/// The one of those that should be the quickest.
ThreadPlan plan_product(const ProductSizes& sizes, const Target& target);
/// A plan for `Tiler::block_chain`.
ThreadPlan plan_chain(const ProductSizes& first, const ChainShape& chain, const Target& target);

/// A tiler that follows `plan` whatever the product, for tests and tuning.
std::unique_ptr<Tiler> make_thread_tiler(Builder& builder, const ThreadPlan& plan);

}  // namespace treadle::kernel
