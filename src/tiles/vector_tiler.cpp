// The lowering of tiles for CPUs. A tile lives in the core's own cache, and a product goes through
// it in register blocks: a few rows of broadcast scalars times a few vectors of one panel.

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "device/choices.h"
#include "tiles/tiler.h"
#include "tiles/vector_loads.h"
#include "tiles/vector_rows.h"
#include "tiles/vector_thin.h"
#include "tiles/words.h"

namespace treadle::kernel {
namespace {

/// More rows would need more address registers than there are.
constexpr int kMostRows = 12;
/// More hints in a row would wait for the first ones.
constexpr int kMostAtOnce = 48;

struct RegisterBlock {
  int lanes;
  int vectors;
  int rows;

  int width() const { return lanes * vectors; }
};

/// The block that wastes the least on padding and on loads for each multiply-add.
RegisterBlock choose_register_block(const Target& target, const Dim& columns, DType factors) {
  const int lanes = target.vector_bytes / std::max(byte_width(compute_type(factors)), 4);
  const std::int64_t typical = columns.constant().value_or(1024);
  RegisterBlock best{};
  double least = 0;
  for (int vectors = 1; vectors <= target.vector_registers / 6; ++vectors) {
    const int rows = std::min((target.vector_registers - vectors - 1) / vectors, kMostRows);
    const RegisterBlock block{lanes, vectors, vectors == 4 ? std::min(rows, 6) : rows};
    const double loads = static_cast<double>(block.rows + 2 * vectors) / (block.rows * vectors);
    const double cost = static_cast<double>(round_up(typical, block.width()).value()) *
                        (3 + loads) * (vectors == 4 ? 0.97 : 1);
    if (vectors == 1 || cost < least) std::tie(best, least) = std::pair(block, cost);
  }
  return best;
}

/// Writes the loops of one `TileProduct`: panels, slabs of depth, register blocks, and depth.
class ProductLoops {
 public:
  struct Plan {
    RegisterBlock block;
    std::int64_t most_rows;
    /// The rows of a last, short register block, if that is known.
    std::optional<std::int64_t> leftover_rows;
    std::int64_t cache_bytes;
    Dim packed_count;  ///< The elements of the whole right factor, if it is packed.
    std::optional<DType> terms;
    bool walks_panels;  ///< Whether the next workgroup takes the next panel of a large factor.
  };

  ProductLoops(Builder& builder, Guards& guards, const TileProduct& product, const Plan& plan)
      : b_(builder),
        product_(product),
        plan_(plan),
        block_(plan.block),
        dtype_(compute_type(product.factors)),
        lane_(builder.lane(block_.lanes)) {
    // A slab of the right factor stays in cache while every row passes it, and the next arrives.
    for (const Dim& size : std::span(product.depth).subspan(1)) inner_depth_ *= guards.pin(size);
    const std::int64_t slab_bytes = plan.cache_bytes / (product.right.packed ? 4 : 8);
    const std::int64_t most = slab_bytes / (block_.width() * byte_width(dtype_) * inner_depth_);
    const Dim& outer = product.depth[0];
    slab_ = std::clamp<std::int64_t>(most, 1, outer.range().max);
    if (outer.is_constant()) slab_ = ceil_div(outer, ceil_div(outer, slab_)).value();
    slabs_ = outer.range().max <= slab_ ? 1 : ceil_div(outer, slab_);
    if (!product.right.packed) {
      staged_ = b_.workgroup_memory(plan.terms ? right_word(*plan.terms) : dtype_,
                                    (slab_ * inner_depth_ + block_.lanes) * block_.width());
    }
  }

  void run(const Tiler::Sink& sink) {
    const auto* into = sink.target<IntoTile>();
    const auto* sum = into != nullptr ? dynamic_cast<const CachedTile*>(into->tile) : nullptr;
    const bool whole = slabs_ == 1;
    std::optional<CachedTile> own;
    if (sum == nullptr)
      own.emplace(b_, whole ? block_.rows : plan_.most_rows, block_.width(), dtype_);

    b_.loop(ceil_div(product_.columns, block_.width()), [&](const Dim& panel) {
      column_ = panel * block_.width();
      b_.loop(slabs_, [&](const Dim& slab) {
        start_ = slab * slab_;
        extent_ = product_.depth;
        extent_[0] = whole ? extent_[0] : b_.min(extent_[0] - start_, slab_);
        if (staged_) stage();
        const Dim blocks = ceil_div(product_.rows, block_.rows);
        b_.loop(blocks, [&](const Dim& number) {
          const Dim row = number * block_.rows;
          const Dim count = b_.min(product_.rows - row, block_.rows);
          const Sums sums = sum != nullptr ? Sums{sum, 0, column_, b_.less(0, slab)}
                                           : Sums{&*own, whole ? row : 0, 0, b_.less(0, slab)};
          ahead_.clear();
          prefetch_right(number, blocks);
          prefetch_left(row);
          if (plan_.walks_panels) prefetch_unpacked(number, blocks);

          multiply_rows(row, count, sums);
          if (sum != nullptr) return;
          b_.branch(b_.less(slabs_ - 2, slab), [&] { finish_rows(row, count, sums, sink); });
        });
      });
    });
  }

 private:
  /// Where partial sums are kept between slabs.
  struct Sums {
    const CachedTile* tile;
    Dim first_row;  ///< The row of the block that is the tile's first.
    Dim column;
    Value resume;  ///< Whether they hold anything yet.
  };

  Dim columns_of(int vector) const { return lane_ + vector * block_.lanes; }
  Index in_factor(Index depth) const {
    depth[0] += start_;
    return depth;
  }

  /// Nothing is unrolled: with several steps in one body, LLVM spills the sums.
  void each_depth(const std::function<void(const Index&)>& visit, const Index& outer = {}) {
    if (outer.size() == extent_.size()) {
      visit(outer);
      return;
    }
    b_.loop(extent_[outer.size()], [&](const Dim& position) {
      Index inner = outer;
      inner.push_back(position);
      each_depth(visit, inner);
    });
  }

  Value read_right(const Dim& column, const Index& depth, Value mask) const {
    const Value value = product_.right.read(column, in_factor(depth), mask);
    return select(mask, value, value.like(0));
  }

  bool lies_along_depth() const {
    const int before = b_.scattered_accesses();
    product_.right.read(lane_, Index(extent_.size()), b_.always());
    return b_.scattered_accesses() > before && extent_.size() == 1;
  }

  /// Copies the slab of a right factor that is not packed, so that it reads like one that is.
  void stage() {
    if (lies_along_depth()) {
      stage_transposed();
      return;
    }
    each_depth([&](const Index& depth) {
      for (int vector = 0; vector < block_.vectors; ++vector) {
        const Dim column = column_ + columns_of(vector);
        b_.store(*staged_, flatten(depth, extent_) * block_.width() + columns_of(vector),
                 b_.always(), read_right(column, depth, b_.less(column, product_.columns)));
      }
    });
  }

  void stage_transposed() {
    const int lanes = block_.lanes;
    b_.loop(block_.vectors, [&](const Dim& vector) {
      b_.loop(ceil_div(extent_[0], lanes), [&](const Dim& step) {
        const Dim depth = step * lanes + lane_;
        std::vector<Value> square;
        for (int i = 0; i < lanes; ++i) {
          const Dim column = column_ + vector * lanes + i;
          const Value mask = b_.less(column, product_.columns) & b_.less(depth, extent_[0]);
          square.push_back(splat(read_right(column, {depth}, mask), lanes));
        }
        square = transposed(std::move(square));
        for (int i = 0; i < lanes; ++i) {
          const Dim offset = (step * lanes + i) * block_.width() + vector * lanes + lane_;
          b_.store(*staged_, offset, b_.always(), square[i]);
        }
      });
    });
  }

  /// Packed weights are read once, from main memory. The next slab follows this one in memory, and
  /// each register block fetches its share of it, a line for each step of depth at most. The last
  /// slab fetches itself: each hint at an unmapped page would walk the page tables anew.
  void prefetch_right(const Dim& number, const Dim& blocks) {
    if (!product_.right.packed) return;
    const Value first = product_.right.read(column_, in_factor(Index(extent_.size())), b_.always());
    const bool widened = b_[first].op == Op::cast;
    const auto source = b_.source_of(widened ? Value{&b_, b_[first].operands[0]} : first);
    if (!source) return;
    const DType stored = b_[source->memory].dtype;
    const Dim steps = product(extent_);
    const Dim line = 64 / byte_width(stored);
    const Dim share = b_.min(ceil_div(block_.width(), blocks), line);
    const Dim start = source->offset + steps * block_.width() + number * steps * share;
    ahead_.push_back({source->memory, b_.min(start, plan_.packed_count - steps * share), share});
  }

  /// The same for the next panel of a factor that is staged, such as a weight in training.
  void prefetch_unpacked(const Dim& number, const Dim& blocks) {
    const int line = 64 / byte_width(product_.factors);
    const bool along_depth = lies_along_depth();
    const Shape lines = along_depth ? Shape{block_.width(), ceil_div(extent_[0], line)}
                                    : Shape{ceil_div(block_.width(), line), product(extent_)};
    const Dim share = b_.min(ceil_div(product(lines), blocks), kMostAtOnce);
    const Dim first = b_.min(number * share, product(lines));
    b_.loop(b_.min(share, product(lines) - first), [&](const Dim& i) {
      const Index at = unflatten(first + i, lines);
      const Dim column = column_ + block_.width() + at[0] * (along_depth ? 1 : line);
      const Index depth = along_depth ? Index{at[1] * line} : unflatten(at[1], extent_);
      const Value element = product_.right.read(column, in_factor(depth), b_.always());
      if (const auto source = b_.source_of(cast(element, product_.factors)))
        b_.prefetch(source->memory, source->offset, 2);
    });
  }

  /// Likewise the rows of the next register block, where they lie close together.
  void prefetch_left(const Dim& row) {
    if (product_.left.tile != nullptr || plan_.most_rows <= 2 * block_.rows) return;
    const auto source = [&](const Dim& at) {
      return b_.source_of(read_left(at, Index(extent_.size())));
    };
    const auto here = source(row);
    const auto there = source(row + block_.rows);
    if (!here || !there) return;
    const auto span = (there->offset - here->offset).constant();
    const auto steps = product(extent_).constant();
    if (!span || !steps || *span <= 0 || *span > *steps * 64 / byte_width(dtype_)) return;
    // After the last whole block comes the first, for the next panel.
    const Value follows = b_.less(row + 2 * block_.rows - 1, product_.rows);
    const Value next = select(follows, b_.value(row + block_.rows), b_.value(Dim(0)));
    if (const auto first = source(b_.name(next, {0, plan_.most_rows})))
      ahead_.push_back({first->memory, first->offset, *span / *steps});
  }

  void multiply_rows(const Dim& row, const Dim& count, const Sums& sums) {
    const auto leftover = [&] {
      if (plan_.leftover_rows) {
        multiply_block(row, static_cast<int>(*plan_.leftover_rows), sums);
        return;
      }
      for (int rows = static_cast<int>(std::bit_floor(block_.rows - 1U)); rows > 0; rows /= 2) {
        b_.branch(b_.less(0, count / rows % 2),
                  [&] { multiply_block(row + count / (2 * rows) * (2 * rows), rows, sums); });
      }
    };
    const Value full = plan_.leftover_rows == 0 ? b_.always() : b_.less(block_.rows - 1, count);
    b_.branch(full, [&] { multiply_block(row, block_.rows, sums); }, leftover);
  }

  Value read_left(const Dim& row, const Index& depth) const {
    if (product_.left.tile == nullptr)
      return product_.left.read(row, in_factor(depth), b_.always());
    return product_.left.tile->get({row, in_factor(depth)[0], b_.always()});
  }

  void multiply_block(const Dim& row, int rows, const Sums& sums) {
    std::vector<Variable> totals;
    const auto each_total =
        [&](const std::function<void(const Dim&, const Dim&, Variable)>& visit) {
          for (int i = 0; i < rows * block_.vectors; ++i) {
            visit(row - sums.first_row + i / block_.vectors,
                  sums.column + columns_of(i % block_.vectors), totals[i]);
          }
        };
    const Value zero = b_.constant(Scalar{dtype_, 0}, block_.lanes);
    for (int i = 0; i < rows * block_.vectors; ++i) totals.push_back(b_.variable(zero));
    b_.branch(sums.resume, [&] {
      each_total(
          [&](const Dim& r, const Dim& c, Variable total) { total.set(sums.tile->load(r, c)); });
    });

    each_depth([&](const Index& depth) {
      const Dim step = flatten(depth, extent_);
      for (const Prefetch& ahead : ahead_)
        b_.prefetch(ahead.memory, ahead.start + step * ahead.stride, 2);
      std::vector<Value> right;
      for (int vector = 0; vector < block_.vectors; ++vector) {
        const Dim columns = columns_of(vector);
        right.push_back(staged_ ? b_.load(*staged_, step * block_.width() + columns, b_.always())
                                : read_right(column_ + columns, depth, b_.always()));
      }
      for (int i = 0; i < rows; ++i) {
        const Value left = read_left(row + i, depth);
        for (int vector = 0; vector < block_.vectors; ++vector) {
          const Variable total = totals[i * block_.vectors + vector];
          total.set(multiply_add(left, right[vector], total.get(), plan_.terms));
        }
      }
    });
    each_total(
        [&](const Dim& r, const Dim& c, Variable total) { sums.tile->store(r, c, total.get()); });
  }

  /// The epilogue goes row by row, so that its code exists once however the rows were multiplied.
  void finish_rows(const Dim& row, const Dim& count, const Sums& sums, const Tiler::Sink& sink) {
    // Two registers as one value take turns in the long chains of an activation.
    const int lanes = block_.lanes * (block_.vectors % 2 == 0 ? 2 : 1);
    b_.loop(count, [&](const Dim& i) {
      for (int first = 0; first < block_.width(); first += lanes) {
        const Dim within = b_.lane(lanes) + first;
        const Dim column = column_ + within;
        const Value mask = b_.less(column, product_.columns);
        if (mask.is_false()) continue;
        sink({row + i, column, mask}, sums.tile->load(row + i - sums.first_row, within));
      }
    });
  }

  struct Prefetch {
    MemoryRef memory;
    Dim start;
    Dim stride;
  };

  Builder& b_;
  const TileProduct& product_;
  Plan plan_;
  RegisterBlock block_;
  DType dtype_;
  Dim lane_;
  std::int64_t inner_depth_ = 1;
  std::int64_t slab_ = 0;  ///< Positions on the first depth axis in one slab.
  Dim slabs_;
  std::optional<MemoryRef> staged_;

  // The place in the loops.
  Dim column_;
  Dim start_;
  Shape extent_;
  std::vector<Prefetch> ahead_;
};

class VectorTiler final : public Tiler {
 public:
  VectorTiler(Builder& builder, const Target& target, Guards& guards)
      : builder_(builder), target_(target), guards_(guards) {}

  Blocking block_product(const ProductShape& shape, bool packed) override {
    shape_ = shape;
    const RegisterBlock block = choose_register_block(target_, shape.columns, shape.factors);
    const std::int64_t bytes = byte_width(compute_type(shape.factors));
    const std::int64_t depth = typical(product(shape.depth));
    const std::int64_t columns = typical(shape.columns);
    const std::int64_t cache = target_.workgroup_bytes;

    // Further rows would each walk the whole of a factor that may not stay in cache.
    may_be_thin_ = !packed && shape.rows == 1 && shape.depth.size() == 1 && depth >= kThinWidth &&
                   columns >= kThinWidth;
    if (may_be_thin_) {
      rows_ = block.rows;
      return {block.rows, static_cast<int>(round_up(kThinWidth, block.width()).value())};
    }

    // A right factor that fits in cache stays there, and the rows pass it a few at a time.
    // Otherwise the rows stay while the panels pass, but never so few that fetching those shows.
    const std::int64_t groups = shape.interleaved ? typical(shape.batch) : 1;
    const bool resident = packed && groups * depth * columns * bytes <= cache / 4;
    const std::int64_t fitting = cache / (bytes * std::max<std::int64_t>(depth, 1));
    std::int64_t most =
        resident ? cache / 32 / (bytes * groups * (shape.depth.back().range().min + columns))
                 : std::max<std::int64_t>(fitting / 2, 8 * block.width());
    const std::int64_t others = typical(shape.batch) * ceil_div(columns, block.width()).value();
    const std::int64_t wanted = target_.cores == 1 ? 1 : 2 * target_.cores;
    const std::int64_t rows = typical(shape.rows);
    // Each block of rows stages a factor that is not packed anew.
    if (!packed && !shape.terms) most = std::max<std::int64_t>(most, 256);
    most = std::clamp<std::int64_t>(most, 4 * block.rows, 512);
    std::int64_t blocks = std::max(ceil_div(rows, most).value(), ceil_div(wanted, others).value());
    if (others * blocks < 8 * target_.cores && others % target_.cores != 0) {
      blocks = round_up(blocks, target_.cores / std::gcd(others, target_.cores)).value();
    }
    const std::int64_t even = ceil_div(rows, blocks).value();
    const bool free = shape.rows.is_constant() || others < wanted;
    rows_ = choose_rows(round_up(free ? even : most, block.rows).value(), block.rows, "product");
    // Threads take runs of workgroups. They split the weights or the activations, whichever is
    // more, unless the order is what keeps a block of rows in cache.
    const bool rows_stay = rows > most && most <= fitting;
    const bool rows_first = choose_order(
        !resident && !rows_stay && depth * columns > rows * (depth + columns), block.width());
    walks_panels_ = !packed && !shape.terms && (!rows_first || rows <= rows_) &&
                    product(shape.depth).is_constant() && depth * columns * bytes > cache / 2;
    return {static_cast<int>(rows_), block.width(), 1, rows_first};
  }

  Blocking block_chain(const ProductShape& first, const ChainShape& chain) override {
    shape_ = first;
    may_be_thin_ = first.rows != first.columns;  // Else few rows are little work.
    const RegisterBlock block = choose_register_block(target_, first.columns, first.factors);
    const std::int64_t rows = typical(first.rows);
    // A band wastes half a square of its rows, and each block copies the columns anew.
    const std::int64_t length = typical(first.columns);
    const std::int64_t most = !chain.banded || length > 2048 ? 192 : length > 384 ? 96 : 48;
    const std::int64_t blocks = std::max(ceil_div(rows, most).value(),
                                         ceil_div(target_.cores, typical(first.batch)).value());
    rows_ = round_up(first.rows.is_constant() ? ceil_div(rows, blocks)
                                              : std::max<std::int64_t>(most, 96),
                     24)
                .value();
    const bool thin = first.rows.range().max <= kMostThinRows;
    rows_ = choose_rows(rows_, 24, "attention");
    const auto keys = [&](std::int64_t wanted) {
      return std::min(first.columns.range().max, wanted);
    };
    const std::int64_t columns = choose(target_, work("keys in a round of attention"),
                                        keys(thin ? 64 : 256), {keys(128), keys(512)});
    return {static_cast<int>(rows_), static_cast<int>(round_up(columns, block.width()).value())};
  }

  std::unique_ptr<Tile> tile(int width, DType dtype) override {
    return std::make_unique<CachedTile>(builder_, rows_, width, dtype);
  }

  void multiply(const TileProduct& product, const Sink& sink) override {
    const bool second = &product == second_;
    thinly_or_else(product, second ? while_accumulating_ : while_multiplying_, sink, [&] {
      ProductLoops(builder_, guards_, product, plan(second ? product.columns : shape_.columns))
          .run(sink);
    });
  }

  void accumulate(const TileProduct& product, Tile& sum) override {
    multiply(product,
             [&](const Fragment& part, Value term) { sum.set(part, sum.get(part) + term); });
  }

  void chain(const Dim& rounds, const std::function<Round(const Dim&)>& products,
             const std::function<void(const Dim&, const Round&)>& body) override {
    // A thin product reads rows of one right factor, and fetches the same rows of the next.
    const auto turned = [](const TileProduct& product) {
      return Factor{[read = product.right.read](const Dim& outer, const Index& depth, Value mask) {
        return read(depth[0], {outer}, mask);
      }};
    };
    builder_.loop(rounds, [&](const Dim& step) {
      const Round round = products(step);
      second_ = &round.back();
      while_multiplying_ = turned(round.back());
      while_accumulating_ = turned(products(step + 1).front());
      body(step, round);
    });
  }

  void each_row(const Dim& rows, const std::function<void(Row&)>& visit) override {
    builder_.loop(rows, [&](const Dim& number) {
      VectorRow row(builder_, number, plan(shape_.columns).block.lanes,
                    compute_type(shape_.factors));
      visit(row);
    });
  }

 private:
  std::string work(std::string_view what) const {
    const Shape sizes{shape_.batch, shape_.rows, shape_.columns, product(shape_.depth)};
    return cat(what, ' ', shape_.terms.value_or(shape_.factors), guards_.example(sizes));
  }

  /// The other candidates cut the rows evenly, into fewer blocks or more.
  std::int64_t choose_rows(std::int64_t usual, int unit, std::string_view kernel) const {
    constexpr std::int64_t kMostBlockRows = 1024;
    const std::int64_t rows = guards_.example(shape_.rows);
    const std::int64_t blocks = ceil_div(rows, usual).value();
    std::vector<std::int64_t> others;
    for (const std::int64_t count : {blocks * 2, (blocks + 1) / 2, blocks * 4, (blocks + 3) / 4}) {
      const std::int64_t each = round_up(ceil_div(rows, count), unit).value();
      if (count != blocks && each <= kMostBlockRows) others.push_back(each);
    }
    return choose(target_, work(cat("rows in a block of ", kernel)), usual, others);
  }

  /// Whether the rows vary first.
  bool choose_order(bool usually, int width) const {
    if (shape_.rows.range().max <= rows_ || shape_.columns.range().max <= width) return usually;
    return choose<std::string_view>(target_, work("order of product"), usually ? "down" : "across",
                                    {"down", "across"}) == "down";
  }

  void thinly_or_else(const TileProduct& product, const Factor& ahead, const Sink& sink,
                      const std::function<void()>& in_panels) {
    const int lanes = plan(product.columns).block.lanes;
    if (!may_be_thin_ || !can_multiply_thinly(builder_, product, lanes)) return in_panels();
    builder_.branch(
        builder_.less(shape_.rows, kMostThinRows + 1),
        [&] { multiply_thinly(builder_, target_, product, ahead, sink); }, in_panels);
  }

  /// A symbolic size is taken to be large, whatever its first value was.
  std::int64_t typical(const Dim& size) const {
    return size.constant().value_or(std::max<std::int64_t>(guards_.example(size), 128));
  }

  ProductLoops::Plan plan(const Dim& columns) const {
    const RegisterBlock block = choose_register_block(target_, columns, shape_.factors);
    const bool aligned = rows_ % block.rows == 0 || shape_.rows.range().max <= rows_;
    const auto leftover = aligned ? (shape_.rows % block.rows).constant() : std::nullopt;
    return {block,
            rows_,
            leftover,
            target_.workgroup_bytes,
            shape_.batch * round_up(columns, block.width()) * product(shape_.depth),
            shape_.terms,
            walks_panels_};
  }

  Builder& builder_;
  const Target& target_;
  Guards& guards_;
  ProductShape shape_{};
  std::int64_t rows_ = 0;
  bool may_be_thin_ = false;
  const TileProduct* second_ = nullptr;  ///< The last product of a chain's round.
  // What the thin products of a chain fetch.
  Factor while_multiplying_;
  Factor while_accumulating_;
  bool walks_panels_ = false;
};

}  // namespace

std::unique_ptr<Tiler> make_vector_tiler(Builder& builder, const Target& target, Guards& guards) {
  return std::make_unique<VectorTiler>(builder, target, guards);
}

int vector_panel_width(const Target& target, std::int64_t columns, DType factors) {
  return choose_register_block(target, columns, factors).width();
}

}  // namespace treadle::kernel
