#include "compiler/thin_product.h"

#include <algorithm>
#include <numeric>

#include "compiler/emit.h"
#include "compiler/index_maps.h"
#include "compiler/quantized/word_reader.h"
#include "schedules/scaled.h"
#include "schedules/thin.h"
#include "tiles/words.h"

namespace treadle {
namespace {

using kernel::Value;

/// So many codes of 4 bits fill a thread's widest load.
constexpr std::int64_t kCodesInStep = 32;
constexpr std::int64_t kMostShallowWeights = 1 << 16;

}  // namespace

std::optional<ThinProduct> ThinProduct::of(const Emission& emission, int number) {
  const Graph& graph = emission.graph;
  const Group& group = emission.fusion.groups[number];
  const Node& node = graph[group.anchor];
  if (!emission.context.target.is_gpu() || !node.is<prim::Dot>() || group.attention)
    return std::nullopt;
  for (const ValueId member : group.members) {
    if (graph[member].is<prim::Reduce>()) return ThinProduct(emission, number, member);
  }
  const ValueId right = node.operands[1];
  if (node.as<prim::Dot>()->batch > 0 || !is_float(node.type.dtype) || !emission.packed[right])
    return std::nullopt;
  // Very short sums leave most of a team idle, which only a small matrix can afford.
  if (emission.context.is_shallow(*node.as<prim::Dot>(), graph[right].type) &&
      product(graph[right].type.shape).range().max > kMostShallowWeights) {
    return std::nullopt;
  }
  // Tiles do too well at plain weights for those to be worth a second program.
  const ThinProduct product(emission, number, group.anchor);
  const bool few = is_coded(emission, right)
                       ? !graph.guards().less(kernel::kThinRows, product.rows())
                       : product.rows().range().max <= kernel::kMostThinFloatRows;
  return few ? std::optional(product) : std::nullopt;
}

ThinProduct::ThinProduct(const Emission& emission, int group, ValueId total)
    : emission_(&emission), group_(group), total_(total) {
  const auto [batch, depth] = *dot().as<prim::Dot>();
  const ValueId right = dot().operands[1];
  const std::span<const Dim> shape = shape_of(right);
  column_axes_ = shape.size() - batch - depth;
  depth_ = product(shape.first(is_blocked() ? 1 : depth));
  std::int64_t run = kCodesInStep;
  if (is_blocked()) {
    run = std::max<std::int64_t>(run / shape[1].value(), 1);
  } else if (!is_coded(emission, right)) {
    const DType stored = emission.fusion.storage[weights()[0]].value();
    run = emission.context.target.vector_bytes / byte_width(stored);
  }
  run_ = static_cast<int>(std::gcd(run, depth_.divisor()));
}

const Node& ThinProduct::dot() const {
  return emission_->graph[emission_->fusion.groups[group_].anchor];
}

std::span<const Dim> ThinProduct::columns(const Index& index) const {
  return std::span(index).last(column_axes_);
}

Dim ThinProduct::rows() const {
  const std::span<const Dim> shape = shape_of(total_);
  return product(shape.first(shape.size() - column_axes_));
}

std::int64_t ThinProduct::weight_count() const {
  return emission_->graph.guards().example(product(shape_of(dot().operands[1])));
}

std::vector<ValueId> ThinProduct::weights() const {
  return find_sources(emission_->graph, emission_->fusion, std::span(dot().operands).last(1));
}

std::int64_t ThinProduct::step_bytes() const {
  Dim bytes;
  for (const ValueId value : weights()) bytes += emission_->fusion.bytes(emission_->graph, value);
  const Guards& guards = emission_->graph.guards();
  const std::int64_t count = guards.example(product(columns(shape_of(total_))) * steps());
  return std::max<std::int64_t>(guards.example(bytes) / count, 1);
}

Value ThinProduct::term(kernel::Builder& builder, Elements& elements, const Index& index,
                        const Dim& step) const {
  if (!is_blocked()) return floats(builder, elements, index, step * run_);
  std::optional<Value> sum;
  Index within = index;
  for (int i = 0; i < run_; ++i) {
    within[0] = step * run_ + i;
    const Value next = block(builder, elements, within);
    sum = sum ? kernel::factorized(next).added_to(*sum) : next;
  }
  return sum.value();
}

Value ThinProduct::floats(kernel::Builder& builder, Elements& elements, const Index& index,
                          const Dim& start) const {
  const Graph& graph = emission_->graph;
  ValueId right = dot().operands[1];
  const auto axes = std::span(shape_of(right)).first(dot().as<prim::Dot>()->depth);
  const auto row = std::span(index).first(index.size() - column_axes_);
  const auto weight = [&](const Dim& depth) {
    return elements.get(right, joined(unflatten(depth, axes), columns(index)), builder.always());
  };
  const Dim all = start + builder.lane(run_);
  const Value left =
      elements.get(dot().operands[0], joined(row, unflatten(all, axes)), builder.always());
  const bool coded = is_coded(*emission_, right);
  // Decoded weights need not be rounded to a narrow type.
  if (coded && graph[right].is<prim::Cast>()) right = graph[right].operands[0];
  const Value plain = coded ? left : weight(all);

  // A scale that consecutive weights share multiplies their sum instead.
  std::vector<kernel::Scaled> parts;
  for (int i = 0; i < run_; ++i) {
    const auto [code, scale] =
        coded ? kernel::factorized(weight(start + i)) : kernel::Scaled{slice(plain, i, 1)};
    if (parts.empty() || scale.value_or(left).id != parts.back().scale.value_or(left).id) {
      parts.push_back({slice(left, i, 1) * code, scale});
    } else {
      parts.back().rest = fma(slice(left, i, 1), code, parts.back().rest);
    }
  }
  Value sum = parts[0].scale ? parts[0].rest * *parts[0].scale : parts[0].rest;
  for (const kernel::Scaled& part : std::span(parts).subspan(1)) sum = part.added_to(sum);
  return sum;
}

Value ThinProduct::block(kernel::Builder& builder, Elements& elements, const Index& index) const {
  const Group& group = emission_->fusion.groups[group_];
  const WordReader words(*emission_, builder, elements);
  const auto row = std::span(index).first(index.size() - column_axes_);
  const int terms = kernel::terms_in_word(DType::i8);
  const Value always = builder.always();
  Value sum = builder.constant(DType::i32, 0);
  for (std::int64_t word = 0; word < shape_of(dot().operands[1])[1].value() / terms; ++word) {
    const Value codes = words.read(dot().operands[1], joined(Index{index[0], word}, columns(index)),
                                   1, terms, always);
    const Value bytes = words.read(dot().operands[0], joined(row, Index{word}),
                                   static_cast<int>(row.size()), terms, always);
    sum = kernel::multiply_add(codes, bytes, sum, DType::u8);
  }
  const Elements::Known known{{group.anchor, sum}};
  for (const ValueId output : group.outputs) {
    if (!emission_->fusion.membership[output].reduced)
      elements.write({&output, 1}, index, always, always, known);
  }
  return elements.get(emission_->graph[total_].operands[0], index, always, known);
}

}  // namespace treadle
