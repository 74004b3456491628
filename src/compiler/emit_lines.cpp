// The kernels of sorts and Fourier transforms, which work on whole lines.

#include <algorithm>
#include <array>
#include <bit>

#include "compiler/emit.h"
#include "compiler/index_maps.h"
#include "schedules/fourier.h"
#include "schedules/selection.h"

namespace treadle {
namespace {

using kernel::Value;

/// The slowest axis first, without the pairs' axis and those of size 1.
Axes memory_order(const Emission& emission, ValueId value) {
  const TensorType& type = emission.graph[value].type;
  Axes order = emission.layouts.order(value);
  std::erase_if(order, [&](int axis) { return axis == type.rank() - 1 || type.shape[axis] == 1; });
  return order;
}

kernel::SortingNetwork::Hooks hooks_of_sort(const Emission& emission, const Group& group,
                                            kernel::Builder& builder, Elements& elements) {
  const Node& node = emission.graph[group.anchor];
  const prim::Sort& sort = *node.as<prim::Sort>();
  const auto at = [&](const Dim& row, const Dim& column) {
    return joined(unflatten(row, std::span(node.type.shape).first(sort.axis)), Index{column});
  };
  return {
      .key = [&, at](const Dim& row, const Dim& column,
                     Value mask) { return elements.get(node.operands[0], at(row, column), mask); },
      .put =
          [&, at](const Dim& row, const Dim& column, Value mask, std::span<const Value> words) {
            mask = mask & builder.less(column, sort.count);
            elements.write(group.outputs, at(row, column), mask, mask,
                           {{group.anchor, cast(words.back(), node.type.dtype)}});
          }};
}

}  // namespace

std::vector<EmittedKernel> emit_sort(const Emission& emission, int number, DType index_type) {
  const Group& group = emission.fusion.groups[number];
  const Node& node = emission.graph[group.anchor];
  const prim::Sort& sort = *node.as<prim::Sort>();
  const TensorType& keys = emission.graph[node.operands[0]].type;
  const auto rows = std::span(keys.shape).first(sort.axis);
  Guards& guards = emission.graph.guards();
  const Target& target = emission.context.target;
  if (kernel::pays_to_select(target, guards, keys.shape.back(), sort.count)) {
    kernel::Builder builder(index_type);
    Elements elements(emission, builder, number);
    schedule(
        {builder, target, guards},
        kernel::Selection{product(rows), keys.shape.back(), sort.count, keys.dtype, sort.positions},
        hooks_of_sort(emission, group, builder, elements));
    return {{builder.finish(), elements.checks(), elements.computed(), product(keys.shape) * 2}};
  }
  const kernel::SortingNetwork network(target, guards, product(rows), keys.shape.back(), keys.dtype,
                                       sort.positions);
  if (index_type == DType::i32 && guards.less(1 << 30, network.padded_count()))
    index_type = DType::i64;

  std::vector<EmittedKernel> kernels;
  for (int part = 0; part < network.kernel_count(); ++part) {
    kernel::Builder builder(index_type);
    Elements elements(emission, builder, number);
    auto hooks = hooks_of_sort(emission, group, builder, elements);
    hooks.spill = [&](int word) { return elements.temporary(word, network.words()[word]); };
    network.schedule({builder, target, guards}, part, hooks);
    kernels.push_back(
        {builder.finish(), elements.checks(), elements.computed(), network.padded_count() * 2});
    kernels.back().computed.insert(group.anchor);
    for (const DType word : network.words())
      kernels.back().temporaries.push_back({word, {network.padded_count()}});
  }
  return kernels;
}

EmittedKernel emit_fourier(const Emission& emission, int number, DType index_type) {
  const Group& group = emission.fusion.groups[number];
  const Node& node = emission.graph[group.anchor];
  const prim::Fourier& transform = *node.as<prim::Fourier>();
  const ValueId operand = node.operands[0];
  Guards& guards = emission.graph.guards();
  kernel::Builder builder(index_type);
  Elements elements(emission, builder, number);

  const auto lies_across = [&](ValueId value) {
    return memory_order(emission, value).back() != transform.axis;
  };
  Axes axes = memory_order(emission, group.anchor);
  std::erase(axes, transform.axis);
  const auto at = [&](const Index& line, const Dim& position, int part) {
    Index index(node.type.rank());
    for (std::size_t i = 0; i < axes.size(); ++i) index[axes[i]] = line[i];
    index[transform.axis] = position;
    index.back() = part;
    return index;
  };
  // The inverse is the forward transform with the two parts exchanged.
  const int first = transform.inverse ? 1 : 0;
  const Shape& given = emission.graph[operand].type.shape;
  const bool convolves = node.operands.size() > 1;
  const auto table = [&](int number, const Dim& position, Value mask) {
    return kernel::Complex{elements.get(node.operands[number], {0, position}, mask),
                           elements.get(node.operands[number], {1, position}, mask)};
  };
  using enum kernel::Fourier::Samples;
  kernel::Fourier fourier{
      .lines = axes.empty() ? Shape{1} : pick(node.type.shape, axes),
      .length = guards.pin(convolves ? emission.graph[node.operands[2]].type.shape[1]
                                     : given[transform.axis]),
      .given = guards.pin(given[transform.axis]),
      .wanted = guards.pin(node.type.shape[transform.axis]),
      .dtype = node.type.dtype,
      .samples = convolves || !transform.real ? complex
                 : given.back() == 1          ? real
                                              : pairs,
      .loads_across = lies_across(operand),
      .stores_across = lies_across(group.anchor),
      .get =
          [&](const Index& line, const Dim& position, Value mask) {
            const Value re = elements.get(operand, at(line, position, first), mask);
            const kernel::Complex z{
                re, given.back() == 1 ? re.like(0)
                                      : elements.get(operand, at(line, position, 1 - first), mask)};
            return convolves ? z * table(1, position, mask) : z;
          },
      .put =
          [&](const Index& line, const Dim& position, Value mask, kernel::Complex z) {
            if (convolves) z = z * table(1, position, mask);
            const std::array parts{z.re, z.im};
            const std::array<Elements::Known, 2> known{
                {{{group.anchor, parts.at(first)}}, {{group.anchor, parts.at(1 - first)}}}};
            elements.write_record(group.outputs,
                                  std::array{at(line, position, 0), at(line, position, 1)}, mask,
                                  mask, known);
          }};
  if (convolves)
    fourier.response = [&](const Dim& position) { return table(2, position, builder.always()); };
  schedule({builder, emission.context.target, guards}, fourier);
  const int stages = std::bit_width<std::uint64_t>(fourier.length - 1);
  return {builder.finish(), elements.checks(), elements.computed(),
          product(node.type.shape) * 5 * stages / 2, node.type.dtype};
}

}  // namespace treadle
