#include "schedules/attention_rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "tiles/maths.h"

namespace treadle::kernel {
namespace {

/// Sums are divided only at the end. So that they overflow no sooner than the result, the weights
/// are made to add up to 1 at most. f16 has no such values, and no room for small weights.
int headroom_for(const ProductShape& shape, const Guards& guards) {
  if (shape.factors == DType::f16) return 0;
  const std::int64_t keys = shape.columns.constant().value_or(
      std::max<std::int64_t>(guards.example(shape.columns), 4096));
  return std::bit_width(static_cast<std::uint64_t>(keys));
}

Dim first_lane(Builder& builder, const Dim& index) {
  return index - builder.lane(builder.lanes_of(index));
}

Value is_nan(Value x) { return x.builder->map(Fn::not_equal, {x, x}); }

}  // namespace

AttentionRows::AttentionRows(const Context& context, const Attention& attention)
    : builder_(context.builder),
      target_(context.target),
      attention_(attention),
      dtype_(compute_type(attention.shape.factors)),
      headroom_(headroom_for(attention.shape, context.guards)) {}

KeyRange AttentionRows::range(const Dim& batch, const Dim& row) const {
  const Value keys = cast(builder_.value(attention_.shape.columns), DType::i32);
  const auto clamped = [&](const Attention::Bound& bound, int lowest) {
    const Value key = bound(batch, row);
    return cast(min(max(key, key.like(lowest)), cast(keys + keys.like(lowest), key.dtype())),
                DType::i32);
  };
  const Value end = attention_.last ? clamped(attention_.last, -1) + keys.like(1) : keys;
  if (!attention_.first) return {keys.like(0), end};
  const Value begin = clamped(attention_.first, 0);
  return {select(begin < end, begin, keys), select(begin < end, end, keys.like(0))};
}

Value AttentionRows::sees(const KeyRange& range, const Dim& key) const {
  // The lanes stay narrow, whatever the kernel's indices are.
  const Dim first = first_lane(builder_, key);
  const Value lane = cast(builder_.value(key - first + first.offset()), DType::i32);
  const Value start = cast(builder_.value(first - first.offset()), DType::i32);
  const Value early = attention_.last ? lane < range.end - start : builder_.always();
  return attention_.first ? early & (range.begin - start <= lane) : early;
}

Dim AttentionRows::index(Value bound) const {
  return builder_.name(bound, {0, attention_.shape.columns.range().max});
}

Value AttentionRows::lowest() const {
  return builder_.constant(dtype_, -std::numeric_limits<double>::infinity());
}

Value AttentionRows::weight(Value logit, Value base) const {
  return softmax_weight(logit - base, target_, -headroom_);
}

Value AttentionRows::rescaling(Value largest, Value base) const {
  return softmax_weight(largest - base, target_, 0);
}

Partial AttentionRows::joined(std::span<const Partial> partials) const {
  if (partials.size() == 1) return partials[0];
  Partial all{lowest(), zero(), zero()};
  for (const Partial& partial : partials) all.largest = max(all.largest, partial.largest);
  for (const Partial& partial : partials) {
    const Value scale = rescaling(partial.largest, base(all.largest));
    all.total = fma(partial.total, scale, all.total);
    all.mixed = fma(partial.mixed, scale, all.mixed);
  }
  return all;
}

int AttentionRows::statistics() const {
  return static_cast<int>(partials_shape(attention_, 1).back().value()) - 4;
}

Shape partials_shape(const Attention& attention, int splits) {
  return {attention.shape.batch, attention.shape.rows, splits,
          round_up(attention.value_width, 8) + 4};
}

Partial AttentionRows::load(MemoryRef memory, const Dim& record, const Dim& column) const {
  const Dim start = record * pitch();
  const Value both =
      builder_.load(memory, start + statistics() + builder_.lane(2), builder_.always());
  return {slice(both, 0, 1), slice(both, 1, 1),
          builder_.load(memory, start + column, builder_.less(column, statistics()))};
}

Value AttentionRows::leads(const Cell& at) const {
  return slice(at.mask, 0, 1) & builder_.less(first_lane(builder_, at.column), 1);
}

void AttentionRows::store(MemoryRef memory, const Dim& record, const Cell& at,
                          const Partial& partial) const {
  const Dim start = record * pitch();
  builder_.store(memory, start + at.column, at.mask, partial.mixed);
  builder_.store(memory, start + statistics() + builder_.lane(2), leads(at),
                 permute(std::array{partial.largest, partial.total}, {0, 1}));
}

void AttentionRows::write(const Cell& at, const Partial& partial, const Dim& split,
                          int splits) const {
  if (splits > 1) {
    const Dim row = at.batch * attention_.shape.rows + at.row;
    return store(attention_.partials(), row * splits + split, at, partial);
  }
  const Value result = partial.mixed * (partial.total.like(1) / partial.total);
  attention_.write(
      at, attention_.nan_is_zero ? select(zero() < partial.total, result, zero()) : result);
  if (!attention_.write_statistics) return;
  builder_.branch(leads(at), [&] {
    // The maximum may have passed over NaN, and a row that sees nothing has summed nothing.
    const Value nan = zero().like(std::numeric_limits<double>::quiet_NaN());
    const Value spoiled = is_nan(partial.total) & (partial.largest < -lowest());
    const Value total = partial.total * zero().like(std::ldexp(1.0, headroom_));
    attention_.write_statistics({at.batch, at.row, 0, builder_.always()},
                                select(spoiled, nan, partial.largest),
                                select(partial.largest <= lowest(), nan, total));
  });
}

void schedule_join(const Context& context, const Attention& attention, int splits) {
  Builder& builder = context.builder;
  const AttentionRows rows(context, attention);
  const int threads = context.target.subgroup;
  const int lanes = context.target.is_gpu() ? 2 : 8;
  const Shape grid{attention.shape.batch, attention.shape.rows};
  const Dim row = builder.workgroups(product(grid), threads);
  const Index at = coordinates(builder, row, grid);
  builder.loop(ceil_div(attention.value_width, threads * lanes), [&](const Dim& step) {
    const Dim column = (step * threads + builder.thread()) * lanes + builder.lane(lanes);
    std::vector<Partial> partials;
    for (int split = 0; split < splits; ++split)
      partials.push_back(rows.load(attention.partials(), row * splits + split, column));
    rows.write({at[0], at[1], column, builder.less(column, attention.value_width)},
               rows.joined(partials));
  });
}

}  // namespace treadle::kernel
