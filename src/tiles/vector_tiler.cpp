// The lowering of tiles for CPUs. A tile lives in the core's own cache, and a product goes through
// it in register blocks: a few rows of broadcast scalars times a few vectors of one panel.

#include <algorithm>
#include <numeric>

#include "device/choices.h"
#include "tiles/tiler.h"
#include "tiles/vector_pairs.h"
#include "tiles/vector_panels.h"
#include "tiles/vector_rows.h"
#include "tiles/vector_thin.h"

namespace treadle::kernel {
namespace {

/// More rows would need more address registers than there are.
constexpr int kMostRows = 12;
constexpr int kFewestPairedRows = 12;
/// In a workgroup's block, unless tuning finds more to be better.
constexpr int kMostUsualRows = 512;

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

class VectorTiler final : public Tiler {
 public:
  VectorTiler(Builder& builder, const Target& target, Guards& guards)
      : builder_(builder), target_(target), guards_(guards) {}

  Blocking block_product(const ProductShape& shape, bool packed) override {
    shape_ = shape;
    const RegisterBlock block = register_block(shape.columns);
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
    if (!packed && !shape.terms) most = kMostUsualRows;
    if (pairs()) most = most_paired_rows(resident ? most : fitting * 3 / 8);
    most = std::clamp<std::int64_t>(most, 4 * block.rows, kMostUsualRows);
    std::int64_t blocks = std::max(ceil_div(rows, most).value(), ceil_div(wanted, others).value());
    if (others * blocks < 8 * target_.cores && others % target_.cores != 0) {
      blocks = round_up(blocks, target_.cores / std::gcd(others, target_.cores)).value();
    }
    if (pairs()) blocks = paired_blocks(blocks, others);
    const std::int64_t even = ceil_div(rows, blocks).value();
    const bool free = shape.rows.is_constant() || others < wanted;
    rows_ = choose_rows(round_up(free ? even : most, block.rows).value(), block.rows, "product");
    // Threads take runs of workgroups. They split the weights or the activations, whichever is
    // more, unless the order is what keeps a block of rows in cache.
    const bool rows_stay = rows > most && most <= fitting;
    const bool rows_first = !pairs() && choose_order(!resident && !rows_stay &&
                                                         depth * columns > rows * (depth + columns),
                                                     block.width());
    // A panel is cut into slabs by this.
    if (packed && depth * block.width() * bytes > cache / 16)
      cache_bytes_ = choose(target_, work("cache for slabs of product"), cache, {cache / 8});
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
      const PanelPlan panels = plan(second ? product.columns : shape_.columns);
      multiply_in_panels(builder_, guards_, product, panels, sink);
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
    const std::int64_t rows = typical(shape_.rows);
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
    return choose_if(target_, work("rows first in product"), usually);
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

  RegisterBlock register_block(const Dim& columns) const {
    return shape_.paired ? choose_paired_block(target_, shape_.rows)
                         : choose_register_block(target_, columns, shape_.factors);
  }

  /// Fewer rows wait for their weights in any case.
  bool pairs() const {
    return shape_.paired && target_.separate_adders && shape_.rows.range().max >= kFewestPairedRows;
  }

  /// A copy of the rows costs much more if it leaves the cache, and so do weights that come from
  /// main memory for few rows.
  std::int64_t most_paired_rows(std::int64_t cached) const {
    const std::int64_t floats = target_.workgroup_bytes / 4;
    const std::int64_t depth = product(shape_.depth).value();
    const bool huge = depth * shape_.columns.value() > 16 * floats;
    return std::max(cached, huge ? std::min<std::int64_t>(4 * floats / depth, 256) : 70);
  }

  /// Cores that share a block of rows each copy it. So there are more blocks, down to a height that
  /// depends on how few of all the `panels` a core would have.
  std::int64_t paired_blocks(std::int64_t blocks, std::int64_t panels) const {
    const std::int64_t cores = target_.cores;
    for (const auto& [share, height] : {std::pair{32, 48}, std::pair{4, 20}}) {
      const std::int64_t wanted = std::min(ceil_div(cores * share, panels).value(), cores);
      blocks = std::max(blocks, std::min(wanted, typical(shape_.rows) / height));
    }
    return blocks > cores && shape_.batch == 1 ? round_up(blocks, cores).value() : blocks;
  }

  /// Workgroups that pair their terms take all the panels for one block of rows in turn.
  std::optional<Dim> band(const RegisterBlock& block) const {
    if (!pairs()) return std::nullopt;
    const Value workgroup = builder_.emit({Op::workgroup, {builder_.index_type()}}, true);
    return builder_.name(workgroup, {0, target_.max_workgroups[0]}) /
           ceil_div(shape_.columns, block.width());
  }

  PanelPlan plan(const Dim& columns) const {
    const RegisterBlock block = register_block(columns);
    const bool aligned = rows_ % block.rows == 0 || shape_.rows.range().max <= rows_;
    const auto leftover = aligned ? (shape_.rows % block.rows).constant() : std::nullopt;
    return {block,
            rows_,
            leftover,
            cache_bytes_,
            shape_.batch * round_up(columns, block.width()) * product(shape_.depth),
            shape_.terms,
            walks_panels_,
            band(block),
            shape_.epilogue};
  }

  Builder& builder_;
  const Target& target_;
  Guards& guards_;
  ProductShape shape_{};
  std::int64_t rows_ = 0;
  std::int64_t cache_bytes_ = target_.workgroup_bytes;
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
