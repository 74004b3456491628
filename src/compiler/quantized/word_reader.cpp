#include "compiler/quantized/word_reader.h"

#include <algorithm>

#include "compiler/emit.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "compiler/word_factors.h"
#include "tiles/vector_thin.h"
#include "tiles/wide_loads.h"
#include "tiles/words.h"

namespace treadle {

using kernel::Value;

bool WordReader::takes_bf16(const Node& product) const {
  const Graph& graph = emission_.graph;
  const prim::Dot& dot = *product.as<prim::Dot>();
  const ValueId right = product.operands[1];
  if (!fits_bf16_words(dot, graph[right].type, emission_.context) || is_coded(emission_, right))
    return false;
  Shape shape = graph[product.operands[0]].type.shape;
  const Dim rows =
      treadle::product(std::span(shape).first(shape.size() - dot.depth).subspan(dot.batch));
  if (!emission_.packed[right] && rows.range().max <= kernel::kMostThinRows) return false;

  // The innermost loop has no time to put the left words together.
  shape.back() = shape.back() / 2;
  shape.emplace_back(2);
  Index index = generic_index(shape);
  const Dim term = index.back();
  index.pop_back();
  index.back() = 2 * index.back() + term;
  kernel::Builder trial(DType::i64);
  return WordReader(emission_, trial, elements_)
      .load(product.operands[0], index, term, DType::i32, trial.always())
      .has_value();
}

std::optional<DType> WordReader::terms_of(const Node& product) const {
  if (takes_bf16(product)) return DType::bf16;
  const Graph& graph = emission_.graph;
  const Node& left = graph[product.operands[0]];
  const Node& right = graph[product.operands[1]];
  if (product.type.dtype != DType::i32 || product.as<prim::Dot>()->depth == 0 ||
      !is_widening(graph, left) || !is_widening(graph, right) ||
      graph[right.operands[0]].type.dtype != DType::i8) {
    return std::nullopt;
  }
  const DType terms = graph[left.operands[0]].type.dtype;
  const bool known =
      byte_width(terms) == 1 || (terms == DType::i16 && !emission_.context.target.is_gpu());
  const bool whole = left.type.shape.back() % kernel::terms_in_word(terms) == 0;
  return known && whole ? std::optional(terms) : std::nullopt;
}

bool WordReader::is_blocked(const Graph& graph, const Node& product) {
  const auto widens = [&](int side, DType from) {
    const Node& factor = graph[product.operands[side]];
    return is_widening(graph, factor) && graph[factor.operands[0]].type.dtype == from;
  };
  const auto is_short = [](const Dim& depth) {
    return depth.is_constant() && depth.value() <= 256 && depth % 4 == 0;
  };
  return product.is<prim::Dot>() && *product.as<prim::Dot>() == prim::Dot{1, 1} &&
         widens(0, DType::i8) && widens(1, DType::u8) &&
         is_short(graph[product.operands[0]].type.shape.back());
}

Value WordReader::read(ValueId factor, Index index, int axis, int count, Value mask) const {
  const Graph& graph = emission_.graph;
  const bool floats = is_float(graph[factor].type.dtype);
  const ValueId codes = floats ? factor : graph[factor].operands[0];
  const DType terms = floats ? DType::bf16 : graph[codes].type.dtype;
  const DType word = find_dtype('i', std::size_t{1} * count * bit_width(terms)).value();
  const Dim first = index[axis] * count;
  const Dim term = generic_index({count})[0];
  index[axis] = first + term;
  if (const auto whole = load(codes, index, term, word, mask)) return *whole;

  std::vector<Value> parts;
  for (int i = 0; i < count; ++i) {
    index[axis] = first + i;
    parts.push_back(cast(elements_.get(codes, index, mask), terms));
  }
  return kernel::word_of(parts);
}

std::optional<Value> WordReader::load(ValueId value, Index index, const Dim& term, DType word,
                                      Value mask) const {
  const Graph& graph = emission_.graph;
  Value inside = builder_.always();
  for (; !emission_.fusion.storage[value]; value = graph[value].operands[0]) {
    const Node& node = graph[value];
    if (is_view(node)) {
      index = index_in_operand(graph, node, index);
      continue;
    }
    if (is_float(node.type.dtype) && is_widening(graph, node)) continue;
    if (node.is<prim::Cast>() && emission_.packed[value]) return uncut(node, index, term, mask);
    const auto* pad = node.as<prim::Pad>();
    if (pad == nullptr || mentions(index[pad->axis], term) ||
        uniform_value(graph, node.operands[1]) != Scalar{node.type.dtype, 0}) {
      return std::nullopt;
    }
    Dim& position = index[pad->axis];
    position += -pad->before;
    inside = inside & builder_.less(-1, position) &
             builder_.less(position, graph[node.operands[0]].type.shape[pad->axis]);
  }
  const std::int64_t count = term.range().max + 1;
  const DType stored = emission_.fusion.storage[value].value();
  if (is_float(stored) && stored != DType::bf16) return std::nullopt;
  const Dim first = elements_.offset(value, index) - term;
  if (mentions(first, term) || first.divisor() % count != 0) return std::nullopt;
  using Kind = kernel::Memory::Kind;
  const auto memory =
      builder_.buffer(value, emission_.weights[value] ? Kind::weight : Kind::input, word);
  const Dim words = product(graph[value].type.shape) / count;
  const Value loaded = emission_.context.target.is_gpu()
                           ? load_widely(builder_, memory, words, first / count, mask & inside)
                           : builder_.load(memory, first / count, mask & inside);
  return select(inside, loaded, loaded.like(0));
}

// They are cast((words >> 8 * term) & ones).
std::optional<Value> WordReader::uncut(const Node& bytes, const Index& index, const Dim& term,
                                       Value mask) const {
  const Graph& graph = emission_.graph;
  struct Place {
    ValueId value;
    Index index;
  };
  const auto operand = [&](const Node& node, int number, Index at) {
    ValueId value = node.operands[number];
    for (; is_view(graph[value]); value = graph[value].operands[0])
      at = index_in_operand(graph, graph[value], at);
    return Place{value, std::move(at)};
  };
  const Place masked = operand(bytes, 0, index);
  const Node& masking = graph[masked.value];
  if (!masking.is(Fn::bit_and) || masking.type.dtype != DType::u32 || term.range().max != 3)
    return std::nullopt;
  const auto ones = uniform_value(graph, masking.operands[1]);
  const Place shifted = operand(masking, 0, masked.index);
  if (!ones || !graph[shifted.value].is(Fn::shift_right)) return std::nullopt;
  const Place words = operand(graph[shifted.value], 0, shifted.index);
  Place count = operand(graph[shifted.value], 1, shifted.index);
  if (graph[count.value].is<prim::Cast>()) count = operand(graph[count.value], 0, count.index);
  if (!graph[count.value].is<prim::Iota>() || count.index[0] != term * 8 ||
      std::ranges::any_of(words.index, [&](const Dim& at) { return mentions(at, term); })) {
    return std::nullopt;
  }
  const Value word = elements_.get(words.value, words.index, mask);
  return bitcast(word & builder_.constant(DType::u32, (ones->bits & 255U) * 0x01010101U),
                 DType::i32);
}

}  // namespace treadle
