#include "compiler/paired_factor.h"

#include <bit>

#include "compiler/rewrite.h"
#include "device/choices.h"
#include "ops/ops.h"
#include "tiles/pairing.h"

namespace treadle {
namespace {

using ops::Array;
namespace pairing = kernel::pairing;

constexpr int kDepthAxis = 2;

/// Flips the signs of floats, given as bits, in the rows that pairing negates. The pattern is a
/// view of a few numbers, so that it takes no kernel to make.
Array with_signs_flipped(const Array& bits) {
  constexpr int kPeriod = pairing::kSignPeriod;
  std::vector<Scalar> signs(kPeriod, {DType::i32, 0});
  for (int row = 0; row < kPeriod; ++row) {
    if (pairing::is_negated(row)) signs[row] = Scalar::of(DType::i32, std::bit_cast<int>(-0.0F));
  }
  const Array pattern = ops::constant(bits.graph(), Literal::of(DType::i32, {kPeriod, 1}, signs));
  const Array periods = split_axis(bits, kDepthAxis, {bits.size(kDepthAxis) / kPeriod, kPeriod});
  return reshape(periods ^ pattern, bits.shape());
}

ValueId viewed_operand(const Graph& graph, ValueId value) {
  return viewed(graph, graph[value].operands[0]);
}

}  // namespace

bool is_worth_pairing(const Target& target, std::int64_t rows, const Shape& depth,
                      const Dim& columns) {
  // Copying a row must take whole vectors.
  constexpr std::int64_t kShortestRun = 16;
  constexpr std::int64_t kMostTerms = 1 << 15;
  // Less work would not repay the time to compile. Large weights are packed alike for any number
  // of rows, so that the programs of one model share them.
  constexpr std::int64_t kLeastWork = 1 << 25;
  constexpr std::int64_t kLargeWeights = 1 << 18;
  const std::int64_t terms = product(depth).value();
  const std::int64_t weights = terms * columns.value();
  if (!target.separate_adders || terms < kLeastPairedSide || terms > kMostTerms ||
      columns.value() < kLeastPairedSide || depth.back().value() < kShortestRun) {
    return false;
  }
  const bool usually = weights >= kLargeWeights || rows >= kLeastWork / weights;
  return choose_if(target, cat("pairs of terms, for ", rows, " rows by ", Shape{terms, columns}),
                   usually);
}

Array packed_for_pairing(const Array& panels) {
  const Dim depth = panels.size(kDepthAxis);
  const Dim used = pairing::kFirstTerm + depth;
  const Dim spare = round_up(used + pairing::kStep - 1, pairing::kSignPeriod) - used;
  const Array padded = pad(panels, kDepthAxis, pairing::kFirstTerm, spare);
  const Array copy =
      ops::apply(prim::Stored{.packed = true},
                 {with_signs_flipped(ops::apply(prim::Bitcast{DType::i32}, {padded}))});
  const Array bits = with_signs_flipped(copy - slice(copy, kDepthAxis, pairing::kShift, 1));
  return slice(ops::apply(prim::Bitcast{DType::f32}, {bits}), kDepthAxis, pairing::kFirstTerm,
               depth);
}

std::optional<ValueId> paired_copy(const Emission& emission, ValueId factor) {
  const Graph& graph = emission.graph;
  const ValueId floats = viewed(graph, factor);
  if (!emission.packed[floats] || !graph[floats].is<prim::Bitcast>()) return std::nullopt;
  const ValueId flipped = viewed_operand(graph, floats);
  if (!graph[flipped].is(Fn::bit_xor)) return std::nullopt;
  const ValueId unscaled = viewed_operand(graph, flipped);
  if (!graph[unscaled].is(Fn::sub)) return std::nullopt;
  const ValueId copy = viewed_operand(graph, unscaled);
  return graph[copy].is<prim::Input>() ? std::optional(copy) : std::nullopt;
}

std::optional<EmittedKernel> emit_preparation(const Emission& emission, ValueId copy) {
  const Graph& graph = emission.graph;
  if (!is_packing(graph[copy]) || graph[copy].type.dtype != DType::i32) return std::nullopt;
  const ValueId flipped = viewed_operand(graph, copy);
  if (!graph[flipped].is(Fn::bit_xor)) return std::nullopt;
  const ValueId bits = viewed_operand(graph, flipped);
  if (!graph[bits].is<prim::Bitcast>()) return std::nullopt;
  const Node& padded = graph[viewed_operand(graph, bits)];
  if (!padded.is<prim::Pad>() || padded.type.dtype != DType::f32) return std::nullopt;

  // The sizes are arguments, so that one kernel serves all weights.
  kernel::Builder builder(DType::i64);
  const auto passed = [&](const Dim& size) {
    return builder.name(builder.argument(size), {1, std::int64_t{1} << 31});
  };
  const Shape& shape = graph[copy].type.shape;
  const auto width = static_cast<int>(shape.back().value());
  builder.workgroups(shape[0] * shape[1]);
  const Dim panel =
      builder.name(builder.emit({kernel::Op::workgroup, {DType::i64}}, true), {0, 1 << 24});
  const Dim first = panel * passed(shape[kDepthAxis]) * width;
  const Dim depth = passed(graph[padded.operands[0]].type.shape[kDepthAxis]);
  pairing::prepare_panel(builder, builder.buffer(copy, kernel::Memory::Kind::output, DType::i32),
                         first, depth, width);
  return EmittedKernel{.launch = builder.finish()};
}

}  // namespace treadle
