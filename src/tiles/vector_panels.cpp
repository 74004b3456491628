#include "tiles/vector_panels.h"

#include <algorithm>
#include <bit>

#include "tiles/pairing.h"
#include "tiles/vector_loads.h"
#include "tiles/vector_pairs.h"
#include "tiles/vector_rows.h"
#include "tiles/words.h"

namespace treadle::kernel {
namespace {

/// More hints in a row would wait for the first ones.
constexpr int kMostAtOnce = 48;
constexpr int kFewRows = 4;

/// Writes the loops of one `TileProduct`: panels, slabs of depth, register blocks, and depth.
class ProductLoops {
 public:
  ProductLoops(Builder& builder, Guards& guards, const TileProduct& product, const PanelPlan& plan)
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
    if (plan.band && can_copy_rows(b_, product, block_.lanes))
      pairs_.emplace(b_, product, block_, plan.most_rows, *plan.band);
    if (!product.right.packed) {
      staged_ = b_.workgroup_memory(plan.terms ? right_word(*plan.terms) : dtype_,
                                    (slab_ * inner_depth_ + block_.lanes) * block_.width());
    }
  }

  void run(const Tiler::Sink& sink) {
    const bool whole = slabs_ == 1;
    const auto* into = sink.target<IntoTile>();
    const auto* sum = into != nullptr ? dynamic_cast<const CachedTile*>(into->tile) : nullptr;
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
          if (!pairs_) prefetch_left(row);
          if (plan_.walks_panels) prefetch_unpacked(number, blocks);

          pair_or_multiply_rows(row, count, slab, sums);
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
    const Value first =
        product_.right.notes
            ? stored_terms(column_, 0)
            : product_.right.read(column_, in_factor(Index(extent_.size())), b_.always());
    const bool widened = b_[first].op == Op::cast;
    const auto source = b_.source_of(widened ? Value{&b_, b_[first].operands[0]} : first);
    if (!source) return;
    const DType stored = b_[source->memory].dtype;
    const Dim steps = product(extent_);
    const Dim line = 64 / byte_width(stored);
    Dim share = b_.min(ceil_div(block_.width(), blocks), line);
    if (product_.right.notes) {  // A few rows leave it to `prefetch_nearby`.
      const Value many = b_.less(kFewRows, product_.rows);
      if (many.is_false()) return;
      if (!many.is_true())
        share = b_.name(select(many, b_.value(share), b_.value(Dim(0))), {0, share.range().max});
    }
    const Dim start = source->offset + steps * block_.width() + number * steps * share;
    ahead_.push_back({source->memory, b_.min(start, plan_.packed_count - steps * share), share});
  }

  /// Paired weights at a `step` of this slab, as they are stored.
  Value stored_terms(const Dim& column, const Dim& step) const {
    return product_.right.notes(column, pairing::kFirstTerm + start_ * inner_depth_ + step);
  }

  /// A few rows use their weights as fast as those arrive, so each line is fetched shortly before.
  void prefetch_nearby(const Dim& step) {
    constexpr int kStepsAhead = 20;
    for (int vector = 0; vector < block_.vectors; ++vector) {
      if (const auto source = b_.source_of(stored_terms(column_ + vector * block_.lanes, step)))
        b_.prefetch(source->memory, source->offset + kStepsAhead * block_.width(), 1);
    }
  }

  /// As `prefetch_right`, for the next panel of a factor that is staged, such as a weight in
  /// training.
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

  void pair_or_multiply_rows(const Dim& row, const Dim& count, const Dim& slab, const Sums& sums) {
    const auto plainly = [&] { multiply_rows(row, count, sums); };
    if (!pairs_) return plainly();
    const auto in_pairs = [&] {
      with_totals(row, block_.rows, sums, [&](std::span<const Variable> totals) {
        pairs_->accumulate(row, slab, slabs_, totals, ahead_);
      });
      b_.branch(b_.less(slabs_ - 2, slab),
                [&] { pairs_->correct(row, count, *sums.tile, row - sums.first_row); });
    };
    b_.branch(pairs_->must_copy() & b_.less(slab, 1), [&] { pairs_->copy(row, count); });
    b_.branch(pairs_->suits(row), in_pairs, plainly);
  }

  Value read_left(const Dim& row, const Index& depth) const {
    if (product_.left.tile == nullptr)
      return product_.left.read(row, in_factor(depth), b_.always());
    return product_.left.tile->get({row, in_factor(depth)[0], b_.always()});
  }

  /// Holds the sums of a block in registers, row by row, while `add` adds a slab to them.
  void with_totals(const Dim& row, int rows, const Sums& sums,
                   const std::function<void(std::span<const Variable>)>& add) {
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
    add(totals);
    each_total(
        [&](const Dim& r, const Dim& c, Variable total) { sums.tile->store(r, c, total.get()); });
  }

  void multiply_block(const Dim& row, int rows, const Sums& sums) {
    with_totals(row, rows, sums, [&](std::span<const Variable> totals) {
      if (product_.right.notes && rows <= 2 && extent_.size() == 1)
        return add_alternately(row, totals);
      each_depth([&](const Index& depth) { add_terms(row, depth, totals); });
    });
  }

  /// The panels of paired weights are so narrow that a row or two would wait for their own sums.
  /// So odd terms have sums of their own.
  void add_alternately(const Dim& row, std::span<const Variable> totals) {
    std::vector<Variable> odd;
    while (odd.size() < totals.size())
      odd.push_back(b_.variable(b_.constant(Scalar{dtype_, 0}, block_.lanes)));
    const Dim& count = extent_[0];
    b_.loop(count / 2, [&](const Dim& step) {
      add_terms(row, {2 * step}, totals);
      add_terms(row, {2 * step + 1}, odd);
    });
    b_.branch(b_.less(0, count % 2), [&] { add_terms(row, {count - 1}, totals); });
    for (std::size_t i = 0; i < odd.size(); ++i) totals[i].set(totals[i].get() + odd[i].get());
  }

  void add_terms(const Dim& row, const Index& depth, std::span<const Variable> totals) {
    const Dim step = flatten(depth, extent_);
    for (const Prefetch& ahead : ahead_)
      b_.prefetch(ahead.memory, ahead.start + step * ahead.stride, 2);
    const auto rows = std::ssize(totals) / block_.vectors;
    if (product_.right.notes && rows <= kFewRows) prefetch_nearby(step);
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
  }

  /// The epilogue goes row by row, so that its code exists once however the rows were multiplied.
  void finish_rows(const Dim& row, const Dim& count, const Sums& sums, const Tiler::Sink& sink) {
    // Two registers as one value take turns in the long chains of an activation.
    const int lanes = block_.lanes * (block_.vectors % 2 == 0 ? 2 : 1);
    epilogue_loop(b_, count, block_.vectors, plan_.epilogue, [&](const Dim& i) {
      for (int first = 0; first < block_.width(); first += lanes) {
        const Dim within = b_.lane(lanes) + first;
        const Dim column = column_ + within;
        const Value mask = b_.less(column, product_.columns);
        if (mask.is_false()) continue;
        sink({row + i, column, mask}, sums.tile->load(row + i - sums.first_row, within));
      }
    });
  }

  Builder& b_;
  const TileProduct& product_;
  PanelPlan plan_;
  RegisterBlock block_;
  DType dtype_;
  Dim lane_;
  std::int64_t inner_depth_ = 1;
  std::int64_t slab_ = 0;  ///< Positions on the first depth axis in one slab.
  Dim slabs_;
  std::optional<MemoryRef> staged_;
  std::optional<PairedTerms> pairs_;

  // The place in the loops.
  Dim column_;
  Dim start_;
  Shape extent_;
  std::vector<Prefetch> ahead_;
};

}  // namespace

void multiply_in_panels(Builder& builder, Guards& guards, const TileProduct& product,
                        const PanelPlan& plan, const Tiler::Sink& sink) {
  ProductLoops(builder, guards, product, plan).run(sink);
}

}  // namespace treadle::kernel
