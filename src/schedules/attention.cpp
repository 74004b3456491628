// Attention on tiles. A workgroup has a block of rows, and passes the keys that those see in
// rounds.

#include "schedules/attention.h"

#include <algorithm>
#include <numeric>

#include "device/choices.h"
#include "schedules/attention_rows.h"
#include "schedules/attention_vectors.h"
#include "tiles/vector_rows.h"
#include "tiles/vector_thin.h"

namespace treadle::kernel {
namespace {

/// Rounds start at multiples of this, so that what lies along the keys is read in aligned vectors.
constexpr int kKeyAlignment = 16;

/// Into how many parts to cut the keys, where the `blocks` of rows would leave cores idle.
int choose_splits(const Context& context, const Attention& attention, const Dim& blocks) {
  constexpr std::int64_t kFewestKeys = 256;
  const std::int64_t count = context.guards.example(blocks);
  const std::int64_t keys = context.guards.example(attention.shape.columns);
  const std::int64_t cores = context.target.cores;
  std::int64_t splits = 1;
  if (context.target.is_gpu()) {
    if (2 * count <= cores && keys >= 4 * kFewestKeys)
      splits = std::min(2 * cores / count, keys / kFewestKeys);
  } else if (count < 4 * cores && attention.shape.rows != attention.shape.columns &&
             attention.shape.columns.range().max >= kFewestKeys) {
    splits = cores / std::gcd(count, cores);
  }
  if (!attention.softmax) return 1;
  const auto most = [&](std::int64_t wanted) {
    return static_cast<int>(std::min<std::int64_t>(wanted, AttentionRows::kMostSplits));
  };
  if (count > 2 * cores || keys < 2 * kFewestKeys) return most(splits);
  return choose(context.target, cat("parts of ", keys, " keys, for ", count, " blocks"),
                most(splits), {most(2 * splits), most((splits + 1) / 2)});
}

class TiledAttention {
 public:
  TiledAttention(const Context& context, const Attention& attention)
      : context_(context),
        builder_(context.builder),
        attention_(attention),
        shape_(tiled_shape(context.target, attention)),
        softmax_(context, attention),
        tiler_(make_tiler(builder_, context.target, context.guards)),
        bounded_(attention.first || attention.last),
        block_(tiler_->block_chain(
            shape_, {attention.value_width, static_cast<int>(attention.scores.size()), bounded_})) {
  }

  int run() {
    take_block();
    const bool whole = !bounded_ && splits_ == 1;
    const auto [begin, count] = whole ? std::pair(Dim(0), shape_.columns) : own_keys();
    start(splits_ > 1 ? std::optional(begin + count) : std::nullopt);
    std::vector<Factor> queries;
    for (const Attention::Scores& scores : attention_.scores) queries.push_back(gathered(scores));
    const Dim rounds = ceil_div(count, block_.columns);
    const auto keys_of = [&](const Dim& step) {
      return block_extent(builder_, count, step * block_.columns, block_.columns);
    };
    tiler_->chain(
        rounds,
        [&](const Dim& step) {
          return products(queries, begin + step * block_.columns, keys_of(step));
        },
        [&](const Dim& step, const Tiler::Round& round) {
          const Dim first_key = begin + step * block_.columns;
          weigh_round(round, first_key, /*only=*/step == 0);
          if (is_gpu()) return tiler_->accumulate(round.back(), *mixed_);
          mix_and_write(round.back(), step, rounds, first_key + block_.columns);
        });
    if (is_gpu() || !whole)
      builder_.branch(is_gpu() ? builder_.always() : builder_.less(count, 1), [&] { finish(); });
    return splits_;
  }

 private:
  bool is_gpu() const { return context_.target.is_gpu(); }

  void take_block() {
    const Dim blocks = ceil_div(shape_.rows, block_.rows);
    splits_ = choose_splits(context_, attention_, shape_.batch * blocks);
    // Under a causal mask later rows are more work. A GPU should start the longest blocks first.
    const bool by_length = bounded_ && is_gpu();
    const Shape grid =
        by_length ? Shape{blocks, shape_.batch, splits_} : Shape{shape_.batch, blocks, splits_};
    const Dim workgroup = builder_.workgroups(product(grid), block_.threads);
    Index at = coordinates(builder_, workgroup, grid);
    if (by_length) std::swap(at[0], at[1]);
    if (by_length && attention_.last)
      at[1] = builder_.name(builder_.value(blocks - 1 - at[1]), at[1].range());
    batch_ = at[0];
    first_row_ = at[1] * block_.rows;
    rows_ = block_extent(builder_, shape_.rows, first_row_, block_.rows);
    split_ = at[2];
    if (!is_gpu() && shape_.rows.range().max > kMostThinRows)
      next_ = coordinates(builder_, builder_.min(workgroup + 1, product(grid) - 1), grid);
  }

  /// The keys of a row, or past the block's end those of its last.
  KeyRange range_of(const Dim& row) const {
    return softmax_.range(batch_, first_row_ + builder_.min(row, rows_ - 1));
  }

  /// No row sees keys from `limit` on, which are another split's.
  void start(const std::optional<Dim>& limit) {
    const DType dtype = compute_type(shape_.factors);
    weights_ = tiler_->tile(block_.columns, dtype);
    if (shape_.terms) rounded_ = tiler_->tile(block_.columns, *shape_.terms);
    mixed_ = tiler_->tile(attention_.value_width, dtype);
    for (auto* column : {&largest_, &previous_, &total_}) *column = tiler_->tile(1, dtype);
    for (auto* column : {&begin_, &end_}) *column = tiler_->tile(1, DType::i32);
    tiler_->each_row(rows_, [&](Row& row) {
      largest_->set(row.head(), softmax_.lowest());
      total_->set(row.head(), softmax_.zero());
      if (is_gpu())
        each_column(row, [&](const Fragment& part) { mixed_->set(part, softmax_.zero()); });
      if (!bounded_) return;
      const KeyRange range = range_of(row.head().row);
      begin_->set(row.head(), range.begin);
      end_->set(row.head(),
                limit ? min(range.end, cast(builder_.value(*limit), DType::i32)) : range.end);
    });
  }

  void each_column(Row& row, const std::function<void(const Fragment&)>& visit) const {
    row.each(attention_.value_width, attention_.value_width, visit);
  }

  Factor gathered(const Attention::Scores& scores) {
    Factor queries = factor_from(scores.queries, batch_, first_row_);
    const std::optional<int> width = copied_depth(context_.target, scores);
    if (!width) return queries;
    const DType dtype = shape_.terms.value_or(compute_type(shape_.factors));
    Tile& tile = *copies_.emplace_back(tiler_->tile(*width, dtype));
    tiler_->each_row(rows_, [&](Row& row) {
      row.each(*width, *width, [&](const Fragment& part) {
        tile.set(part, cast(queries.read(part.row, {part.column}, part.mask), dtype));
      });
    });
    return {.tile = &tile};
  }

  /// The keys that any row of the block sees. Each subgroup finds them for itself.
  KeyRange hull() const {
    const KeyRange first = range_of(0);
    if (!bounded_) return first;
    const int width = context_.target.subgroup;
    const Variable begin = builder_.variable(first.begin);
    const Variable end = builder_.variable(first.end);
    builder_.loop(ceil_div(rows_, width), [&](const Dim& step) {
      const KeyRange next = range_of(step * width + builder_.thread() % width);
      begin.set(min(begin.get(), next.begin));
      end.set(max(end.get(), next.end));
    });
    KeyRange all{attention_.first ? begin.get() : first.begin,
                 attention_.last ? end.get() : first.end};
    for (int distance = 1; distance < width; distance *= 2) {
      if (attention_.first) all.begin = min(all.begin, builder_.shuffle_xor(all.begin, distance));
      if (attention_.last) all.end = max(all.end, builder_.shuffle_xor(all.end, distance));
    }
    return all;
  }

  /// Whether no round passes the last key. What lies along the keys, as the statistics of a
  /// gradient do, then needs no mask, and a GPU's thread loads it once for all its rows.
  bool has_whole_rounds() const {
    return context_.target.is_gpu() && !attention_.softmax && shape_.columns % block_.columns == 0;
  }

  /// The first of this workgroup's keys, and their number.
  std::pair<Dim, Dim> own_keys() const {
    const KeyRange all = hull();
    const auto positive = [&](const Dim& count) {
      const Value value = builder_.value(count);
      return softmax_.index(max(value, value.like(0)));
    };
    const int alignment = has_whole_rounds() ? block_.columns : kKeyAlignment;
    const Dim begin = softmax_.index(all.begin) / alignment * alignment;
    const Dim count = positive(softmax_.index(all.end) - begin);
    if (splits_ == 1) return {begin, count};
    const Dim share = ceil_div(count, splits_ * kKeyAlignment) * kKeyAlignment;
    return {begin + split_ * share, positive(builder_.min(count - split_ * share, share))};
  }

  Tiler::Round products(const std::vector<Factor>& queries, const Dim& first_key,
                        const Dim& keys) const {
    Tiler::Round round;
    for (const Attention::Scores& scores : attention_.scores) {
      round.push_back({queries[round.size()],
                       factor_from(scores.keys, batch_, first_key),
                       rows_,
                       keys,
                       {scores.depth},
                       shape_.factors});
    }
    const Factor values{[this, first_key](const Dim& column, const Index& key, Value mask) {
      return attention_.values(batch_, column, {first_key + key[0]}, mask);
    }};
    Tile* weights = (rounded_ ? rounded_ : weights_).get();
    round.push_back(
        {{.tile = weights}, values, rows_, attention_.value_width, {keys}, shape_.factors});
    if (shape_.terms) {
      for (TileProduct& product : round) product = on_words(builder_, std::move(product));
    }
    return round;
  }

  /// A CPU then reads a bias or a mask in the order in which it lies, and not by panels.
  bool weighs_by_row() const { return !is_gpu() && attention_.softmax; }

  void weigh_round(const Tiler::Round& round, const Dim& first_key, bool only) {
    const std::size_t last = attention_.scores.size() - 1;
    for (std::size_t i = 0; i <= last; ++i) {
      if (i < last || weighs_by_row()) {
        tiler_->multiply(round[i], IntoTile{weights_.get()});
        continue;
      }
      tiler_->multiply(round[i], [&](const Fragment& part, Value score) {
        const Value weight = weighed(part, first_key, score);
        attention_.softmax ? weights_->set(part, weight) : set_weight(part, weight);
      });
    }
    // A GPU has weighed the whole width of the tile, and needs no second mask.
    const Dim keys = is_gpu() ? block_.columns : round[0].columns;
    if (attention_.softmax) normalise(first_key, keys, only);
    if (rounded_ && keys % 2 != 0) {
      tiler_->each_row(rows_, [&](Row& row) {
        set_weight({row.head().row, keys, builder_.always()}, softmax_.zero());
      });
    }
  }

  void set_weight(const Fragment& part, Value weight) {
    if (!rounded_) return weights_->set(part, weight);
    rounded_->set(part, attention_.softmax ? rounded_weight(weight) : cast(weight, DType::bf16));
  }

  /// Of two scores, the first waits in the place of the weight.
  Value weighed(const Fragment& part, const Dim& first_key, Value score) const {
    const Cell cell{batch_, first_row_ + part.row, first_key + part.column,
                    has_whole_rounds() ? builder_.less(part.row, rows_) : part.mask};
    std::vector scores{score};
    if (attention_.scores.size() > 1) scores.insert(scores.begin(), weights_->get(part));
    Value seen = attention_.last || !is_gpu() ? builder_.always() : part.mask;
    if (bounded_) seen = seen & softmax_.sees({begin_->get(part), end_->get(part)}, cell.column);
    return select(seen, attention_.weigh(cell, scores),
                  attention_.softmax ? softmax_.lowest() : softmax_.zero());
  }

  /// Turns logits into weights. Two walks over the rows keep each short enough for a CPU to overlap
  /// one row with the next.
  void normalise(const Dim& first_key, const Dim& keys, bool only) {
    const auto logit = [&](const Fragment& part) {
      if (!weighs_by_row()) return weights_->get(part);
      const Value value = weighed(part, first_key, weights_->get(part));
      weights_->set(part, value);
      return value;
    };
    tiler_->each_row(rows_, [&](Row& row) {
      const Value before = largest_->get(row.head());
      previous_->set(row.head(), before);
      const Value own = row.reduce(Fn::max, block_.columns, keys, logit);
      largest_->set(row.head(), select(before < own, own, before));
    });
    tiler_->each_row(rows_, [&](Row& row) {
      fetch(row.head(), by_key(attention_.values, batch_, first_key), keys, attention_.value_width);
      const Value base = softmax_.base(largest_->get(row.head()));
      const Value sum = row.reduce(Fn::add, block_.columns, keys, [&](const Fragment& part) {
        const Value weight = softmax_.weight(weights_->get(part), base);
        set_weight(part, weight);
        return weight;
      });
      if (only) return total_->set(row.head(), sum);
      const Value scale = softmax_.rescaling(previous_->get(row.head()), base);
      total_->set(row.head(), fma(total_->get(row.head()), scale, sum));
      if (!is_gpu()) return previous_->set(row.head(), scale);
      each_column(row, [&](const Fragment& part) { mixed_->set(part, mixed_->get(part) * scale); });
    });
  }

  /// A CPU writes rows as the last round gives them, and fetches what comes next, so that it
  /// multiplies while it waits for memory.
  void mix_and_write(const TileProduct& product, const Dim& step, const Dim& rounds,
                     const Dim& next_key) {
    tiler_->multiply(product, [&](const Fragment& part, Value sum) {
      const Variable mixed = builder_.variable(sum);
      builder_.branch(builder_.less(0, step), [&] {
        const Value scale = attention_.softmax ? previous_->get(part) : sum.like(1);
        mixed.set(fma(mixed_->get(part), scale, sum));
      });
      const auto go_on = [&] {
        mixed_->set(part, mixed.get());
        fetch_keys(part, batch_, next_key);
      };
      builder_.branch(builder_.less(step + 1, rounds), go_on, [&] {
        write(part, mixed.get());
        if (next_.empty()) return;
        if (!attention_.first) fetch_keys(part, next_[0], 0);
        for (const auto& [queries, keys, depth] : attention_.scores)
          fetch(part, by_outer(queries, next_[0], next_[1] * block_.rows), most_rows(), depth);
      });
    });
  }

  std::int64_t most_rows() const {
    return std::min<std::int64_t>(block_.rows, shape_.rows.range().max);
  }

  void fetch_keys(const Fragment& part, const Dim& batch, const Dim& first_key) const {
    const Dim count = builder_.min(shape_.columns - first_key, block_.columns);
    for (const auto& [queries, keys, depth] : attention_.scores)
      fetch(part, by_outer(keys, batch, first_key), count, depth);
  }

  /// The first fragment of each row of the block fetches a share.
  void fetch(const Fragment& part, const FactorRows::Read& read, const Dim& count,
             const Dim& width) const {
    if (next_.empty()) return;
    const Dim column = part.column - builder_.lane(builder_.lanes_of(part.column));
    builder_.branch(builder_.less(column, 1),
                    [&] { fetch_share(builder_, {read, count, width}, part.row, most_rows()); });
  }

  void write(const Fragment& part, Value mixed) const {
    const Cell cell{batch_, first_row_ + part.row, part.column, part.mask};
    if (!attention_.softmax) return attention_.write(cell, mixed);
    softmax_.write(cell, {largest_->get(part), total_->get(part), mixed}, split_, splits_);
  }

  /// A CPU comes here only if there was no round.
  void finish() {
    tiler_->each_row(rows_, [&](Row& row) {
      each_column(row, [&](const Fragment& part) {
        write(part, is_gpu() ? mixed_->get(part) : softmax_.zero());
      });
    });
  }

  const Context& context_;
  Builder& builder_;
  const Attention& attention_;
  ProductShape shape_;
  AttentionRows softmax_;
  std::unique_ptr<Tiler> tiler_;
  bool bounded_;
  Blocking block_;

  // This workgroup's part.
  Dim batch_;
  Dim first_row_;
  Dim rows_;
  int splits_ = 1;
  Dim split_;
  Index next_;  ///< The next workgroup's place in the grid, if its factors are to be fetched.
  /// On a CPU, `previous_` is at last the scale of the earlier rounds.
  std::unique_ptr<Tile> weights_, rounded_, mixed_, largest_, previous_, total_, begin_, end_;
  std::vector<std::unique_ptr<Tile>> copies_;
};

}  // namespace

int schedule(const Context& context, const Attention& attention) {
  const int splits = schedule_in_teams(context, attention);
  return splits != 0 ? splits : TiledAttention(context, attention).run();
}

}  // namespace treadle::kernel
