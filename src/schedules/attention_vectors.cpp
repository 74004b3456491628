#include "schedules/attention_vectors.h"

#include <algorithm>
#include <array>

#include "kernel/lines.h"
#include "tiles/words.h"

namespace treadle::kernel {

std::optional<int> copied_depth(const Target& target, const Attention::Scores& scores) {
  constexpr int kDeepest = 256;
  const std::int64_t depth = scores.depth.constant().value_or(0);
  if (target.is_gpu() || depth < 2 || depth > kDeepest) return std::nullopt;
  return static_cast<int>(depth);
}

ProductShape tiled_shape(const Target& target, const Attention& attention) {
  constexpr std::int64_t kFewestRows = 32;
  ProductShape shape = attention.shape;
  const auto is_even = [&](const Attention::Scores& scores) {
    return copied_depth(target, scores).value_or(1) % 2 == 0;
  };
  // Queries that attend to themselves are few only if the keys are.
  const Range rows = shape.rows.range();
  if (target.bf16_dot && shape.factors == DType::bf16 &&
      (shape.rows == shape.columns ? rows.max : rows.min) >= kFewestRows &&
      std::ranges::all_of(attention.scores, is_even)) {
    shape.terms = DType::bf16;
  }
  return shape;
}

TileProduct on_words(Builder& builder, TileProduct product) {
  const auto left = [tile = product.left.tile](const Dim& row, const Index& word, Value mask) {
    return word_of(
        std::array{tile->get({row, 2 * word[0], mask}), tile->get({row, 2 * word[0] + 1, mask})});
  };
  const auto right = [&builder, read = product.right.read, depth = product.depth[0]](
                         const Dim& column, const Index& word, Value mask) {
    const Value both = depth % 2 == 0 ? builder.always() : builder.less(2 * word[0] + 1, depth);
    const Value second = read(column, {2 * word[0] + 1}, mask & both);
    return word_of(std::array{cast(read(column, {2 * word[0]}, mask), DType::bf16),
                              cast(select(both, second, second.like(0)), DType::bf16)});
  };
  product.left = {left};
  product.right = {right};
  product.depth = {ceil_div(product.depth[0], 2)};
  return product;
}

Value rounded_weight(Value weight) {
  const Value bits = bitcast(weight, DType::u32);
  const Value high = bits.builder->map(Fn::shift_right, {bits + bits.like(0x8000), bits.like(16)});
  return bitcast(cast(high, DType::u16), DType::bf16);
}

FactorRows::Read by_outer(const ReadFactor& read, const Dim& batch, const Dim& first) {
  return [&read, batch, first](const Dim& row, const Dim& position, Value mask) {
    return read(batch, first + row, {position}, mask);
  };
}

FactorRows::Read by_key(const ReadFactor& read, const Dim& batch, const Dim& first) {
  return [&read, batch, first](const Dim& row, const Dim& position, Value mask) {
    return read(batch, position, {first + row}, mask);
  };
}

void fetch_share(Builder& builder, const FactorRows& rows, const Dim& number, std::int64_t shares) {
  // More at once would only wait for the first.
  constexpr std::int64_t kMostRows = 4;
  constexpr std::int64_t kMostLines = 16;
  const auto source = [&](const Dim& row, const Dim& position) {
    Value element = rows.read(row, position, builder.always());
    if (builder[element].op == Op::cast) element.id = builder[element].operands[0];
    return builder.source_of(element);
  };
  const Dim share = builder.min(ceil_div(rows.count, shares), kMostRows);
  builder.loop(builder.min(share, rows.count - number * share), [&](const Dim& step) {
    const auto first = source(number * share + step, 0);
    const auto second = source(number * share + step, 1);
    if (!first || !second || second->offset - first->offset != 1) return;
    const int line = kLineBytes / byte_width(builder[first->memory].dtype);
    const std::int64_t lines = std::min(ceil_div(rows.width, line).range().max, kMostLines);
    for (std::int64_t i = 0; i < lines; ++i)
      builder.prefetch(first->memory, first->offset + i * line, 2);
  });
}

}  // namespace treadle::kernel
