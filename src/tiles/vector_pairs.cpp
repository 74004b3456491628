#include "tiles/vector_pairs.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"
#include "kernel/lines.h"
#include "tiles/pairing.h"

namespace treadle::kernel {
namespace {

using pairing::factor_of;
using pairing::kStep;

constexpr int kLineFloats = kLineBytes / sizeof(float);

/// Of 32 registers, eleven hold a step of each factor and the two sums of a pair.
constexpr int kMostPairedRows = 10;

}  // namespace

RegisterBlock choose_paired_block(const Target& target, const Dim& rows) {
  RegisterBlock block{target.vector_bytes / 4, pairing::kVectors, kMostPairedRows};
  if (!rows.is_constant()) return block;
  // In thirds of a cycle. Fewer than four plain rows wait for their own sums.
  const auto cost = [&](int each) {
    constexpr int kLoads = 4;
    const std::int64_t rest = rows.value() % each;
    const std::int64_t last = std::min<std::int64_t>(3 * std::max<std::int64_t>(rest, 4), 2 * each);
    return rows.value() / each * (2 * each + kLoads) + (rest == 0 ? 0 : last + kLoads);
  };
  block.rows =
      std::ranges::min(std::views::iota(7, kMostPairedRows + 1) | std::views::reverse, {}, cost);
  return block;
}

bool can_copy_rows(Builder& builder, const TileProduct& product, int lanes) {
  Index depth(product.depth.size());
  depth.back() = builder.lane(lanes);
  const auto source = builder.source_of(product.left.read(0, depth, builder.always()));
  return source && builder.lanes_of(source->offset - depth.back()) == 1;
}

PairedTerms::PairedTerms(Builder& builder, const TileProduct& product, const RegisterBlock& block,
                         std::int64_t most_rows, const Dim& band)
    : b_(builder),
      product_(product),
      block_(block),
      depth_(treadle::product(product.depth).value()),
      // There is room for whole vectors past the end. An odd number of lines spreads the rows over
      // the cache's sets.
      stride_((ceil_div(depth_ + 4 * block.lanes, kLineFloats).value() | 1) * kLineFloats),
      held_(b_.workgroup_memory(DType::i64, 1)),
      rows_(b_.workgroup_memory(DType::f32, most_rows * stride_)),
      excess_(b_.workgroup_memory(DType::f32, most_rows)),
      inverse_(b_.workgroup_memory(DType::f32, most_rows)),
      suited_(b_.workgroup_memory(DType::boolean, most_rows / block.rows)),
      panel_suits_(b_.always()) {
  ensure(b_[held_].position == 0, "only the start of a core's memory is cleared for a launch");
  for (int vector = 0; vector < block.vectors; ++vector) {
    const Value shift = note(vector, pairing::kShift);
    const Value in_use = b_.less(columns_of(vector), product.columns);
    panel_suits_ = panel_suits_ & ~any(in_use & (shift <= shift.like(0)));
  }
  const Value held = load(held_, 0);
  const Value wanted = cast(b_.value(band + 1), DType::i64);
  must_copy_ = panel_suits_ & b_.map(Fn::not_equal, {held, wanted});
  b_.store(held_, 0, b_.always(), select(must_copy_, wanted, held));
}

Value PairedTerms::note(int vector, const Dim& number) const {
  return product_.right.notes(columns_of(vector), number);
}

Value PairedTerms::load(MemoryRef memory, const Dim& offset) const {
  return b_.load(memory, offset, b_.always());
}

PairedTerms::Norms PairedTerms::gather_row(const Dim& row) {
  const Shape outer(product_.depth.begin(), product_.depth.end() - 1);
  const Dim& inner = product_.depth.back();
  // Several registers at a time overlap the chains of the sums.
  const std::int64_t vectors = ceil_div(inner, block_.lanes).value();
  const int lanes = block_.lanes * (vectors % 4 == 0 ? 4 : vectors == 1 ? 1 : 2);
  const Value zero = b_.constant(Scalar{DType::f32, 0}, lanes);
  const Variable magnitudes = b_.variable(zero);
  const Variable squares = b_.variable(zero);
  b_.loop(product(outer), [&](const Dim& run) {
    vector_loop(b_, inner, lanes, [&](const Dim& position, Value mask) {
      Index depth = unflatten(run, outer);
      depth.push_back(position);
      const Value terms = select(mask, product_.left.read(row, depth, mask), zero);
      b_.store(rows_, row * stride_ + run * inner + position, b_.always(), terms);
      magnitudes.set(magnitudes.get() + b_.map(Fn::abs, {terms}));
      squares.set(fma(terms, terms, squares.get()));
    });
  });
  for (std::int64_t end = depth_; end < round_up(depth_, kStep * block_.lanes).value();
       end += block_.lanes) {
    b_.store(rows_, row * stride_ + end + columns_of(0), b_.always(), slice(zero, 0, block_.lanes));
  }
  return {reduce_lanes(Fn::add, magnitudes.get()), reduce_lanes(Fn::add, squares.get())};
}

Value PairedTerms::scale_row(const Dim& row, Value scale) {
  const int lanes = block_.lanes;
  std::vector<int> signs(lanes);
  std::vector<int> firsts(lanes);
  std::vector<int> seconds(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    signs[lane] = pairing::is_negated(pairing::kFirstTerm + lane) ? lanes : 0;
    firsts[lane] = kStep * lane;
    seconds[lane] = kStep * lane + 1;
  }
  const Value scales = permute(std::array{splat(scale, lanes), splat(-scale, lanes)}, signs);
  const Variable excess = b_.variable(b_.constant(Scalar{DType::f32, 0}, lanes));
  b_.loop(ceil_div(depth_, kStep * lanes), [&](const Dim& part) {
    std::array<Value, kStep> terms;
    for (int i = 0; i < kStep; ++i) {
      const Dim offset = row * stride_ + part * kStep * lanes + columns_of(i);
      terms.at(i) = load(rows_, offset) * scales;
      b_.store(rows_, offset, b_.always(), terms.at(i));
    }
    excess.set(fma(permute(terms, firsts), permute(terms, seconds), excess.get()));
  });
  return reduce_lanes(Fn::add, excess.get());
}

void PairedTerms::copy(const Dim& row, const Dim& count) {
  // Few rows are faster plainly than a whole block is in pairs.
  const Value enough = b_.less(block_.rows, count * 2);
  const Variable suited = b_.variable(enough);
  b_.loop(b_.name(select(enough, b_.value(count), b_.value(Dim(0))), {0, block_.rows}),
          [&](const Dim& i) {
            const auto [magnitudes, squares] = gather_row(row + i);
            const Value shift = pairing::shift_for(squares);
            const Value inverse = factor_of(-shift);
            const Value excess = scale_row(row + i, factor_of(shift));
            b_.store(excess_, row + i, b_.always(), excess);
            b_.store(inverse_, row + i, b_.always(), inverse);
            suited.set(suited.get() &
                       pairing::row_suits(magnitudes, squares, excess * inverse * inverse, depth_));
          });
  b_.store(suited_, row / block_.rows, b_.always(), suited.get());
}

Value PairedTerms::suits(const Dim& row) const {
  return select(panel_suits_, load(suited_, row / block_.rows), ~b_.always());
}

void PairedTerms::accumulate(const Dim& row, const Dim& slab, const Dim& slabs,
                             std::span<const Variable> totals,
                             std::span<const Prefetch> ahead) const {
  const Dim steps = ceil_div(depth_, kStep);
  const Dim share = steps / slabs;
  const Dim longer = steps % slabs;  // So many slabs take one step more.
  const Dim first = slab * share + b_.min(slab, longer);
  // Unless it sees that the count is positive, LLVM spills the sums.
  const Value count = select(b_.less(slab, longer), b_.value(share + 1), b_.value(share));
  b_.loop(b_.name(count, {1, share.value() + 1}), [&](const Dim& step) {
    for (const auto& [memory, start, stride] : ahead) {
      const std::int64_t most = std::min<std::int64_t>(stride.range().max, kLineFloats) * kStep;
      for (std::int64_t line = 0; line < most; line += kLineFloats)
        b_.prefetch(memory, start + step * kStep * stride + line, 2);
    }
    const Dim depth = (first + step) * kStep;
    const auto left = [&](int i, int term) {
      return load(rows_, (row + i) * stride_ + depth + term);
    };
    const auto right = [&](int term) {
      std::vector<Value> vectors;
      for (int vector = 0; vector < block_.vectors; ++vector)
        vectors.push_back(bitcast(note(vector, depth + (pairing::kFirstTerm + term)), DType::f32));
      return vectors;
    };
    // Each row has its additions among its multiplications, so that neither queue runs dry.
    const std::array columns{right(0), right(1), right(2)};
    for (int i = 0; i < block_.rows; ++i) {
      const std::array own{left(i, 0), left(i, 1), left(i, 2)};
      for (int vector = 0; vector < block_.vectors; ++vector) {
        const Variable total = totals[i * block_.vectors + vector];
        const Value plain = fma(own[2], columns[2][vector], total.get());
        total.set(fma(own[0] + columns[1][vector], own[1] + columns[0][vector], plain));
      }
    }
  });
}

void PairedTerms::correct(const Dim& row, const Dim& count, const CachedTile& sums,
                          const Dim& first) const {
  std::vector<std::pair<Value, Value>> columns;  // The excess, and the inverse of the scale.
  for (int vector = 0; vector < block_.vectors; ++vector) {
    columns.emplace_back(bitcast(note(vector, pairing::kExcess), DType::f32),
                         factor_of(-note(vector, pairing::kShift)));
  }
  b_.loop(count, [&](const Dim& i) {
    const Value own_excess = load(excess_, row + i);
    const Value own_inverse = load(inverse_, row + i);
    for (int vector = 0; const auto& [excess, inverse] : columns) {
      const Dim at = columns_of(vector++);
      const Value scaled = sums.load(first + i, at) - (own_excess + excess);
      sums.store(first + i, at, scaled * (own_inverse * inverse));
    }
  });
}

}  // namespace treadle::kernel
