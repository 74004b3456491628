#include "compiler/loops/persistent/writer.h"

#include <algorithm>

#include "schedules/sweep.h"

namespace treadle::loops::persistent {

using kernel::Op;
using kernel::Value;

Writer::Writer(const Cell& cell, const Emission& emission, int group, DType index_type)
    : cell(cell),
      target(emission.context.target),
      builder(index_type),
      emission_(emission),
      group_(emission.fusion.groups[group]),
      operands_(emission.graph[group_.anchor].operands),
      elements_(emission, builder, group) {}

Dim Writer::at(const Dim& index, const Place& place) const {
  return index.substitute([&](const Dim::Atom& symbol) -> std::optional<Dim> {
    const auto is = [&](const Dim::Atom& other) { return other.name == symbol.name; };
    if (cell.symbols.row.any_symbol(is)) return place.row;
    return cell.symbols.unit.any_symbol(is) ? std::optional(place.unit) : std::nullopt;
  });
}

Index Writer::at(const Index& index, const std::optional<Dim>& step, const Place& place) const {
  Index result;
  if (step) result.push_back(cell.reverse ? cell.length - 1 - *step : *step);
  for (const Dim& position : index) result.push_back(at(position, place));
  return result;
}

Value Writer::inside(const Index& index, const Shape& shape) {
  Value mask = builder.always();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    mask = mask & builder.less(-1, index[axis]) & builder.less(index[axis], shape[axis]);
  }
  return mask;
}

Value Writer::compute(ValueId term, const Dim& step, const Place& place, Values& values,
                      const Fetch& fetch) {
  values.resize(cell.terms.size());
  std::optional<Value>& value = values[term];
  if (!value) value = fetch(term);
  if (value) return *value;
  if (const auto* operand = cell.as<Cell::Operand>(term)) {
    return value.emplace(read(*operand, step, place));
  }
  if (const auto* position = cell.as<Cell::Position>(term)) {
    const Dim index = at(position->value, place);
    return value.emplace(position->size ? inside({index}, {*position->size})
                                        : cast(builder.value(index), DType::i64));
  }
  const Node& node = cell.terms[term];
  std::vector<Value> operands;
  operands.reserve(node.operands.size());
  for (const ValueId operand : node.operands) {
    operands.push_back(compute(operand, step, place, values, fetch));
  }
  return value.emplace(elements_.apply(cell.terms, node, operands));
}

Value Writer::read(const Cell::Operand& operand, const Dim& step, const Place& place) {
  const ValueId value = operands_[operand.number];
  const Index index =
      at(operand.index, operand.is_sequence ? std::optional(step) : std::nullopt, place);
  return elements_.get(value, index, inside(index, emission_.graph[value].type.shape));
}

void Writer::prefetch(const Cell::Operand& operand, const Dim& step, const Place& place) {
  const Value element = as_stored(read(operand, step, place));
  if (!builder.source_of(element)) return;
  const kernel::Instruction load = builder[element];
  if (Value{&builder, load.operands[0]}.lanes() > 1) return;
  // A CPU takes any address. A GPU does too, but would walk the page tables for it.
  const Value wanted = target.is_gpu() ? Value{&builder, load.operands[1]} : builder.always();
  builder.branch(
      wanted, [&] { builder.emit({Op::prefetch, {}, {load.operands[0]}, 2, load.memory}, false); });
}

Value Writer::first_value(const Cell::Result& state, const Place& place) {
  return read({state.number, state.piece.index, false}, 0, place);
}

Value Writer::weight(int board, const Dim& row, Index index) {
  index.insert(index.begin(), cell.sharing ? row / *cell.sharing : 0);
  const auto has_weights = [](const Cell::Board& each) { return !each.weights.empty(); };
  const auto later = std::count_if(cell.boards.begin() + board, cell.boards.end(), has_weights);
  return elements_.get(operands_.end()[-later], index, builder.always());
}

Value Writer::posted(const Cell::Board& board, const Cell::Piece& piece, const Place& place,
                     Value element) {
  return select(builder.less(place.unit, piece.units), element, builder.constant(board.filler()));
}

std::pair<Dim, Value> Writer::locate(const Cell::Posted& element, const Place& place,
                                     std::int64_t stride) {
  const Dim column = at(element.column, place);
  return {column + column / cell.units * (stride - cell.units),
          inside({column}, {cell.boards[element.board].depth(cell.units)})};
}

void Writer::store(const Cell::Result& result, const std::optional<Dim>& step, const Place& place,
                   Value mask, Value element) {
  const auto stored = std::ranges::find(group_.outputs, result.number, [&](ValueId output) {
    return emission_.graph[output].as<prim::Result>()->number;
  });
  if (stored == group_.outputs.end()) return;
  mask = mask & builder.less(place.row, cell.rows) & builder.less(place.unit, result.piece.units);
  elements_.store(*stored, at(result.piece.index, step, place), mask, element);
}

Dim Writer::named(const Dim& index) { return builder.name(builder.value(index), index.range()); }

std::vector<EmittedKernel> Writer::finish(const Dim& cleared_bytes) {
  std::vector<EmittedKernel> kernels;
  const Dim words = cleared_bytes / 8;
  const std::vector<TensorType> temporaries{{DType::u64, {words}}};
  if (words != 0) {
    kernel::Builder clearer(builder.index_type());
    const kernel::MemoryRef memory =
        clearer.buffer(BufferTag::kFirstTemporary, kernel::Memory::Kind::output, DType::u64);
    const auto clear = [&](const kernel::Team& team) {
      for (const kernel::Point& point : team.points) {
        clearer.store(memory, point.index[0], point.mask, clearer.constant(DType::u64, 0));
      }
    };
    kernel::schedule({clearer, target, emission_.graph.guards()},
                     {.outer = {words}, .element_bytes = 8}, clear);
    kernels.push_back({.launch = clearer.finish(), .flops = words, .temporaries = temporaries});
  }
  std::int64_t terms = cell.terms.size();
  for (const Cell::Board& board : cell.boards) terms += board.depth(cell.units) * 2 * board.sums();
  kernels.push_back({builder.finish(), elements_.checks(), elements_.computed(),
                     cell.length * cell.rows * cell.units * terms, cell.boards.front().dtype,
                     temporaries});
  return kernels;
}

Value as_stored(Value element) {
  const kernel::Instruction& definition = (*element.builder)[element];
  return definition.op == Op::cast ? Value{element.builder, definition.operands[0]} : element;
}

Value observe(kernel::Builder& builder, kernel::MemoryRef memory, const Dim& offset, bool ordered) {
  const kernel::Id position = builder.value(offset).id;
  return builder.emit({Op::observe, {DType::u64}, {position}, ordered ? 1 : 0, memory.id}, false);
}

void announce(kernel::MemoryRef memory, const Dim& offset, Value mask, Value word, bool ordered) {
  kernel::Builder& builder = *word.builder;
  const kernel::Id position = builder.value(offset).id;
  builder.emit({Op::announce, {}, {position, mask.id, word.id}, ordered ? 1 : 0, memory.id}, false);
}

}  // namespace treadle::loops::persistent
