// Lowers tile operations to GPU threads. Factors stream through a ring of slabs in the workgroup's
// memory, and sums stay in registers.

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "tiles/thread_stream.h"

namespace treadle::kernel {
namespace {

using Matrix = Target::Matrix;

class ThreadRow final : public Row {
 public:
  ThreadRow(const Seat& seat, int slot, const Dim& rows)
      : seat_(seat), head_{seat.row(slot), 0, seat.builder.less(seat.row(slot), rows), slot} {}

  const Fragment& head() const override { return head_; }

  void each(int width, const Dim& columns,
            const std::function<void(const Fragment&)>& visit) override {
    Builder& builder = seat_.builder;
    const int share = RegisterTile::padded(seat_.plan, width) / seat_.plan.column_groups;
    for (int slot = 0; 8 * slot < std::min(share, width); ++slot) {
      const Dim column = seat_.column_group * share + 8 * slot + 2 * seat_.pair + builder.lane(2);
      visit({head_.row, column, head_.mask & builder.less(column, columns), head_.row_slot, slot});
    }
  }

  Value reduce(Fn fn, int width, const Dim& columns,
               const std::function<Value(const Fragment&)>& term) override {
    Builder& builder = seat_.builder;
    std::optional<Value> pairs;
    each(width, columns, [&](const Fragment& at) {
      Value value = splat(term(at), 2);
      value = select(builder.less(at.column, columns), value,
                     builder.constant(Scalar::identity(fn, value.dtype())));
      pairs = pairs ? builder.map(fn, {*pairs, value}) : value;
    });
    Value total = reduce_lanes(fn, pairs.value());
    for (const int distance : {1, 2}) {
      total = builder.map(fn, {total, builder.shuffle_xor(total, distance * seat_.pair_stride())});
    }
    return seat_.plan.column_groups == 1 ? total : across_subgroups(fn, total);
  }

 private:
  Value across_subgroups(Fn fn, Value partial) {
    Builder& builder = seat_.builder;
    const int groups = seat_.plan.column_groups;
    const MemoryRef memory =
        builder.workgroup_memory(partial.dtype(), std::int64_t{seat_.plan.rows} * groups);
    const Dim first = head_.row * groups;
    builder.store(memory, first + seat_.column_group, builder.less(seat_.pair, 1), partial);
    builder.barrier();
    return reduce_lanes(fn, builder.load(memory, first + builder.lane(groups), builder.always()));
  }

  const Seat& seat_;
  Fragment head_;
};

class ThreadTiler final : public Tiler {
 public:
  using Planner = std::function<ThreadPlan(const ProductShape&, const ChainShape*)>;

  ThreadTiler(Builder& builder, Planner planner)
      : builder_(builder), planner_(std::move(planner)) {}

  Blocking block_product(const ProductShape& shape, bool /*packed*/) override {
    whole_ = shape;
    return adopt(planner_(shape, nullptr));
  }

  Blocking block_chain(const ProductShape& first, const ChainShape& chain) override {
    chained_ = true;
    return adopt(planner_(first, &chain));
  }

  std::unique_ptr<Tile> tile(int width, DType dtype) override {
    return std::make_unique<RegisterTile>(seat(), width, dtype);
  }

  void multiply(const TileProduct& product, const Sink& sink) override {
    if (!lefts_.empty()) return multiply_at_hand(product, sink);
    const Dim steps = ceil_div(treadle::product(product.depth), plan_.depth * plan_.parts);
    const auto stages =
        static_cast<int>(std::clamp<std::int64_t>(steps.range().max, 1, plan_.stages));
    const Feed left = feed(product, product.left, product.rows, plan_.rows, plan_.depth, stages);
    Feed right = feed(product, product.right, product.columns, plan_.columns, plan_.depth, stages);
    const bool along_depth = right.slabs().shape().along_depth;
    const bool interleaved = !chained_ && !plan_.splits_depth() &&
                             (along_depth || plan_.matrix == Matrix::none) &&
                             plan_.columns / plan_.column_groups % 32 == 0;
    RegisterTile sum(seat(), plan_.columns, compute_type(product.factors));
    if (interleaved) along_depth ? right.interleave() : sum.interleave();
    const auto supply = [&](const Feed& feed, const Factor& factor, const Dim& size, bool mixed) {
      if (!plan_.boxes) return Supply{feed};
      return Supply{feed, Boxes::of(builder_, factor, size, product.depth, feed.slabs(), mixed)};
    };
    const Supply lefts = supply(left, product.left, whole_.rows, false);
    const Supply rights = supply(right, product.right, whole_.columns, interleaved && along_depth);
    stream(seat(), lefts, rights, part() * steps * plan_.depth, steps, sum);
    // A target without copies has too little memory for a whole block of sums.
    if (chained_ || interleaved || (!plan_.copies && !plan_.splits_depth())) {
      drain_directly(sum, product, interleaved ? 4 : 1, sink);
    } else {
      drain_through_memory(sum, left.slabs().memory(), product, sink);
    }
  }

  void accumulate(const TileProduct& product, Tile& sum) override {
    static_cast<RegisterTile&>(sum).add_product(
        static_cast<const RegisterTile&>(*product.left.tile), rights_.back().slabs(), stage_);
  }

  void chain(const Dim& rounds, const std::function<Round(const Dim&)>& products,
             const std::function<void(const Dim&, const Round&)>& body) override {
    const Round first = products(0);
    const auto is_one_slab = [&](const TileProduct& product) {
      return product.left.tile != nullptr || product.depth[0].range().max <= plan_.depth;
    };
    if (!plan_.overlaps || !std::ranges::all_of(first, is_one_slab)) {
      return builder_.loop(rounds, [&](const Dim& step) {
        const Round round = products(step);
        builder_.barrier();  // An earlier round may still be reading the slabs.
        // These copies join the first batch of the coming `multiply`, which also awaits them.
        fill(rights_.emplace_back(second_feed(round.back(), 1)), 0, builder_.always());
        body(step, round);
      });
    }
    keep_lefts(first, rounds);
    builder_.loop(rounds, [&](const Dim& step) {
      order(builder_, Op::await_copies, 0);
      if (plan_.matrix == Matrix::quad) order(builder_, Op::publish);
      builder_.barrier();
      stage_ = builder_.name(builder_.value(step % 2), {0, 1});
      for (int i = 0; const TileProduct& next : products(step + 1)) {
        fill({rights_[i++], next.right, next.columns, next.depth}, 1 - stage_,
             builder_.less(step + 1, rounds));
      }
      order(builder_, Op::commit_copies);
      body(step, products(step));
    });
  }

  void each_row(const Dim& rows, const std::function<void(Row&)>& visit) override {
    for (int slot = 0; slot < seat().row_slots(); ++slot) {
      ThreadRow row(seat(), slot, rows);
      visit(row);
    }
  }

 private:
  Blocking adopt(const ThreadPlan& plan) {
    plan_ = plan;
    builder_.arrange(plan.parts, plan.residents);
    return {plan.rows, plan.columns, plan.threads(), plan.rows_vary_first};
  }

  /// It needs the launch's threads, and is first asked for in the outermost scope.
  const Seat& seat() { return seat_ ? *seat_ : seat_.emplace(builder_, plan_); }

  Dim part() { return own_part(builder_, plan_.parts); }

  Feed feed(const TileProduct& product, const Factor& factor, const Dim& extent, int outer,
            int depth, int stages) {
    return {builder_,
            factor,
            extent,
            product.depth,
            {product.factors, outer, depth, stages},
            plan_.threads(),
            plan_.copies};
  }

  Feed second_feed(const TileProduct& product, int stages) {
    const int width = RegisterTile::padded(plan_, static_cast<int>(product.columns.value()));
    return feed(product, product.right, product.columns, width,
                static_cast<const RegisterTile&>(*product.left.tile).width(), stages);
  }

  static void fill(const Feed& feed, const Dim& stage, Value wanted) {
    feed.finish(feed.start(stage, 0, wanted));
  }

  /// Starts to bring all factors of a chain's first round. The left ones stay for the others.
  void keep_lefts(const Round& round, const Dim& rounds) {
    const int stages = rounds.range().max > 1 ? 2 : 1;
    for (const TileProduct& product : std::span(round).first(round.size() - 1)) {
      lefts_.push_back(feed(product, product.left, product.rows, plan_.rows, plan_.depth, 1));
      rights_.push_back(
          feed(product, product.right, product.columns, plan_.columns, plan_.depth, stages));
    }
    rights_.push_back(second_feed(round.back(), stages));
    for (const auto* feeds : {&lefts_, &rights_}) {
      for (const Feed& feed : *feeds) fill(feed, 0, builder_.less(0, rounds));
    }
    order(builder_, Op::commit_copies);
  }

  /// The next product of a round whose factors have arrived.
  void multiply_at_hand(const TileProduct& product, const Sink& sink) {
    RegisterTile sum(seat(), plan_.columns, compute_type(product.factors));
    sum.add_product(lefts_.at(multiplied_).slabs(), rights_[multiplied_].slabs(), stage_);
    ++multiplied_;
    if (plan_.matrix == Matrix::quad) order(builder_, Op::await_products, 0, sum.slots());
    drain_directly(sum, product, 1, sink);
  }

  Fragment fragment(const TileProduct& product, const Dim& row, const Dim& column) {
    return {row, column, builder_.less(row, product.rows) & builder_.less(column, product.columns)};
  }

  /// Hands over the sums where they are, `joined` slots at a time.
  void drain_directly(const RegisterTile& sum, const TileProduct& product, int joined,
                      const Sink& sink) {
    const int lanes = 2 * joined;
    std::vector<int> picks(lanes);
    std::iota(picks.begin(), picks.end(), 0);
    for (int slot = 0; slot < sum.column_slots(); slot += joined) {
      const Dim column = sum.first_column() + 8 * slot + lanes * seat().pair + builder_.lane(lanes);
      for (int row = 0; row < seat().row_slots(); ++row) {
        std::vector<Value> pairs;
        for (int i = 0; i < joined; ++i) pairs.push_back(sum.slot(row, slot + i).get());
        Fragment at = fragment(product, seat().row(row), column);
        at.row_slot = row;
        at.column_slot = slot;
        sink(at, permute(pairs, picks));
      }
    }
  }

  /// Writes every share of the sums over the slabs, adds the shares in a fixed order, and hands
  /// them over with neighbouring threads on neighbouring columns.
  void drain_through_memory(const RegisterTile& sum, MemoryRef slabs, const TileProduct& product,
                            const Sink& sink) {
    constexpr int kLanes = 4;
    const int pitch =
        plan_.columns + 8;  // The rows that are written together miss each other's banks.
    const int share = plan_.rows * pitch;
    const MemoryRef shares = builder_.overlay(slabs, compute_type(product.factors),
                                              std::int64_t{plan_.depth_groups} * share);
    builder_.barrier();
    for (int row = 0; row < seat().row_slots(); ++row) {
      for (int slot = 0; slot < sum.column_slots(); ++slot) {
        const Dim offset = seat().depth_group * share + seat().row(row) * pitch + sum.column(slot);
        builder_.store(shares, offset + builder_.lane(2), builder_.always(),
                       sum.slot(row, slot).get());
      }
    }
    plan_.parts > 1 ? order(builder_, Op::parts_barrier, 1) : builder_.barrier();

    const int pieces = plan_.rows * plan_.columns / kLanes;
    const int stride = plan_.threads() * plan_.parts;
    const int rounds = (pieces + stride - 1) / stride;
    const int unrolled = rounds <= 4 ? rounds : std::gcd(rounds, 4);
    builder_.loop(rounds / unrolled, [&](const Dim& round) {
      for (int i = 0; i < unrolled; ++i) {
        const Dim piece =
            (round * unrolled + i) * stride + part() * plan_.threads() + builder_.thread();
        const auto digit = [&](int unit, int count) {
          return builder_.name(builder_.value(piece / unit % count), {0, count - 1});
        };
        const Dim row = digit(plan_.columns / kLanes, plan_.rows);
        const Dim column = digit(1, plan_.columns / kLanes) * kLanes;
        Fragment at = fragment(product, row, column + builder_.lane(kLanes));
        at.mask = at.mask & builder_.less(piece, pieces);
        sink(at, add_shares(shares, row * pitch + column, share));
      }
    });
    // No part may end while another still reads its memory.
    if (plan_.parts > 1) order(builder_, Op::parts_barrier, 0);
  }

  /// The four sums from `offset` on.
  Value add_shares(MemoryRef shares, const Dim& offset, int stride) {
    std::optional<Value> total;
    for (int part = 0; part < plan_.parts; ++part) {
      for (int group = 0; group < plan_.depth_groups; ++group) {
        const Dim first = offset + group * stride;
        const Value share =
            plan_.parts > 1
                ? bitcast(load_part(address(builder_, shares, first), part), builder_[shares].dtype)
                : builder_.load(shares, first + builder_.lane(4), builder_.always());
        total = total ? *total + share : share;
      }
    }
    return total.value();
  }

  Builder& builder_;
  Planner planner_;
  ThreadPlan plan_;
  ProductShape whole_{};  ///< Of which this workgroup has a block.
  bool chained_ = false;
  std::optional<Seat> seat_;

  // Of a chain: the factors that are fed outside `multiply`, and the place in a round.
  std::vector<Feed> lefts_;
  std::vector<Feed> rights_;
  Dim stage_;
  std::size_t multiplied_ = 0;
};

}  // namespace

std::unique_ptr<Tiler> make_thread_tiler(Builder& builder, const ThreadPlan& plan) {
  return std::make_unique<ThreadTiler>(builder, [plan](const auto&, auto) { return plan; });
}

std::unique_ptr<Tiler> make_thread_tiler(Builder& builder, const Target& target, Guards& guards) {
  return std::make_unique<ThreadTiler>(
      builder, [&](const ProductShape& shape, const ChainShape* chain) {
        return chain != nullptr ? plan_chain(example_sizes(shape, guards), *chain, target)
                                : plan_product(typical_sizes(shape, guards), target);
      });
}

}  // namespace treadle::kernel
