#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/guards.h"
#include "device/target.h"
#include "kernel/builder.h"

/// The tile level of the kernel IR: operations on matrices that a whole workgroup holds. Each one
/// is lowered to lanes as it is called, by the `Tiler` of the target's kind: to register blocks of
/// vectors on a CPU, and to threads, shared memory and matrix instructions on a GPU.
namespace treadle::kernel {

/// Consecutive elements in one row of a tile, which one thread holds as one value.
struct Fragment {
  Dim row;
  Dim column;  ///< It has the lane in it.
  /// Off for elements past the extents in use, where results must not be stored.
  Value mask;
  /// The tiler's own numbers for the row and the fragment among those of this thread.
  int row_slot = 0;
  int column_slot = 0;
};

/// A mutable matrix with a block's rows. One of a single column has a value for each row, and takes
/// any fragment of that row.
class Tile {
 public:
  virtual ~Tile() = default;
  virtual Value get(const Fragment& at) = 0;
  virtual void set(const Fragment& at, Value value) = 0;
};

/// A factor of a product, read where and how the tiler chooses.
struct Factor {
  /// The elements at row (left factor) or column (right factor) `outer` of the block and at
  /// `depth`, in the compute type. Either may have a lane in it. The tiler masks or clamps what is
  /// past the extents. `Builder::source_of` tells if the result, cast to its storage, is a load.
  std::function<Value(const Dim& outer, const Index& depth, Value mask)> read;
  /// Instead of `read`, for a left factor with one depth axis.
  Tile* tile = nullptr;
  /// A right factor that is stored as `panel_width` asks, padded to whole panels.
  bool packed = false;
  /// For a right factor whose terms may be paired: row `number` of what tiles/pairing.h notes
  /// about its columns.
  std::function<Value(const Dim& column, const Dim& number)> notes = {};
};

/// The sizes of a batch of matrix products.
struct ProductShape {
  Dim batch;
  Dim rows;
  Dim columns;
  Shape depth;    ///< The summed axes, slowest first.
  DType factors;  ///< The factors may be rounded to this. Sums are in its compute type.
  /// About how many instructions the sink spends on each element.
  int epilogue = 0;
  /// Whether a row of every left factor in the batch lies side by side, as the groups of a
  /// convolution do.
  bool interleaved = false;
  /// If set, the depth counts words (see tiles/words.h), and these are the left factor's integers.
  std::optional<DType> terms;
  bool decodes = false;  ///< Whether the right factor is decoded as it is read.
  bool paired = false;   ///< Whether the right factor has `Factor::notes`.
};

/// What else a kernel does with a product that it keeps in a tile.
struct ChainShape {
  int second_columns;  ///< Those of the factor by which that tile is multiplied.
  int firsts = 1;      ///< How many products of the same shape make the tile.
  /// Whether a block skips the columns that none of its rows needs, so that fewer rows skip more.
  bool banded = false;
};

/// One workgroup's product. The extents are those in use, at most the block's.
struct TileProduct {
  Factor left;
  Factor right;
  Dim rows;
  Dim columns;
  Shape depth;
  DType factors;
};

/// How work is cut into blocks, one for each workgroup.
struct Blocking {
  int rows = 1;
  int columns = 1;
  int threads = 1;
  /// Whether consecutive workgroups should share their columns, as opposed to their rows.
  bool rows_vary_first = false;
};

/// One row of a block, or on a GPU one of the rows that this thread has a part of.
class Row {
 public:
  virtual ~Row() = default;
  /// A fragment of the row, for use with tiles of a single column.
  virtual const Fragment& head() const = 0;
  /// Visits this thread's fragments of a tile that is `width` wide, of which `columns` are in use.
  virtual void each(int width, const Dim& columns,
                    const std::function<void(const Fragment&)>& visit) = 0;
  /// Combines `term` over the columns in use. Every thread of the row gets the scalar result.
  /// A maximum may pass over NaN.
  virtual Value reduce(Fn fn, int width, const Dim& columns,
                       const std::function<Value(const Fragment&)>& term) = 0;
};

/// Lowers the tile operations of one kernel. A schedule first asks for a blocking, launches
/// `Builder::workgroups` to match, and then describes the work of one block.
class Tiler {
 public:
  using Sink = std::function<void(const Fragment&, Value)>;
  using Round = std::vector<TileProduct>;

  virtual ~Tiler() = default;

  /// For a kernel that is one `multiply`.
  virtual Blocking block_product(const ProductShape& shape, bool packed) = 0;
  /// For a kernel that keeps a block of `first` in a tile, and multiplies that tile by a second
  /// factor, as attention does. Rows may be reduced in between.
  virtual Blocking block_chain(const ProductShape& first, const ChainShape& chain) = 0;

  /// A tile of the block's rows, with no content yet.
  virtual std::unique_ptr<Tile> tile(int width, DType dtype) = 0;
  /// Hands each element of the product, which is as wide as the block, to `sink` once. After
  /// `block_chain`, its fragments also address tiles.
  virtual void multiply(const TileProduct& product, const Sink& sink) = 0;
  /// Adds the product to `sum`, a tile of the second factor's width.
  virtual void accumulate(const TileProduct& product, Tile& sum) = 0;
  /// Runs the rounds of a chain. `body` must `multiply` the products of its round in order, but
  /// `accumulate` the last. The tiler may ask for them early, so that right factors can be on their
  /// way. Left factors that are no tiles are the same in all rounds.
  virtual void chain(const Dim& rounds, const std::function<Round(const Dim& step)>& products,
                     const std::function<void(const Dim& step, const Round&)>& body) = 0;
  virtual void each_row(const Dim& rows, const std::function<void(Row&)>& visit) = 0;
};

std::unique_ptr<Tiler> make_vector_tiler(Builder& builder, const Target& target, Guards& guards);
std::unique_ptr<Tiler> make_thread_tiler(Builder& builder, const Target& target, Guards& guards);

inline std::unique_ptr<Tiler> make_tiler(Builder& builder, const Target& target, Guards& guards) {
  return target.is_gpu() ? make_thread_tiler(builder, target, guards)
                         : make_vector_tiler(builder, target, guards);
}

int vector_panel_width(const Target& target, std::int64_t columns, DType factors);
int thread_panel_width(const Target& target, std::int64_t columns, DType factors);

/// A constant right factor is stored as [batch][columns / width][depth...][width].
inline int panel_width(const Target& target, std::int64_t columns, DType factors) {
  return target.is_gpu() ? thread_panel_width(target, columns, factors)
                         : vector_panel_width(target, columns, factors);
}

}  // namespace treadle::kernel
