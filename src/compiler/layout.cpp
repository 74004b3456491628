#include "compiler/layout.h"

#include <algorithm>

#include "compiler/index_maps.h"

namespace treadle {
namespace {

int position_of(int axis, const Axes& axes) {
  return static_cast<int>(std::ranges::find(axes, axis) - axes.begin());
}

/// Row-major strides for sizes above the example's, at which no symbolic axis is too short to
/// count.
std::vector<double> typical_strides(const Shape& shape, const Guards& guards) {
  const auto larger = [&](const Dim::Atom& symbol) {
    return Dim(2 * guards.example(Dim::symbol(symbol.name)) + 64);
  };
  std::vector<double> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    const Dim size = shape[axis].substitute(larger);
    strides[axis - 1] = strides[axis] * static_cast<double>(size.value());
  }
  return strides;
}

/// For each value, whether a product or a window reads it, or what follows from it.
std::vector<bool> find_convolved(const Graph& graph) {
  std::vector<bool> convolved(graph.size());
  for (ValueId value = graph.size() - 1; value >= 0; --value) {
    if (!convolved[value] && !graph[value].is<prim::Dot, prim::Windows>()) continue;
    for (const ValueId operand : graph[value].operands) convolved[operand] = true;
  }
  return convolved;
}

/// The order of a Gather's `rank` axes in which it copies whole rows of its data, if there is one.
std::optional<Axes> keeping_rows(const Axes& follows, const Axes& data, int rank) {
  if (data.empty() || follows[data.back()] == prim::kIndexed) return std::nullopt;
  Axes order;
  for (const int followed : pick(follows, data)) {
    for (int axis = 0; axis < rank; ++axis) {
      const bool chooses = followed == prim::kIndexed && std::ranges::count(follows, axis) == 0;
      if ((axis == followed || chooses) && std::ranges::count(order, axis) == 0)
        order.push_back(axis);
    }
  }
  return std::ssize(order) == rank ? std::optional(order) : std::nullopt;
}

}  // namespace

Layouts::Layouts(const Graph& graph) : graph_(graph) {
  std::vector<bool> is_output(graph.size());
  for (const ValueId output : graph.outputs()) is_output[output] = true;
  const std::vector<bool> convolved = find_convolved(graph);
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    const bool pinned =
        is_output[value] || node.operands.empty() ||
        node.is<prim::Dot, prim::Mix, prim::Sort, prim::Fourier, prim::Stored, prim::Result>();
    orders_.push_back(pinned ? axis_range(0, node.type.rank()) : choose(node));
    // An image stays channels-last as it is resampled, unless it is on its way to an output.
    if (const auto* gather = node.as<prim::Gather>(); gather && !pinned && convolved[value]) {
      const Axes& data = orders_[node.operands[0]];
      const auto order = keeping_rows(gather->follows, data, node.type.rank());
      if (order && !std::ranges::is_sorted(data)) orders_.back() = *order;
    }
    // The latest product or reduction leads, as the kernel that computes the value is likely its.
    int weight = node.operands.empty() ? 1 : weights_[leading_operand(node)];
    if (node.is<prim::Dot, prim::Reduce>()) weight = value + 2;
    weights_.push_back(node.is<prim::Broadcast>() ? 0 : weight);
  }
}

ValueId Layouts::leading_operand(const Node& node) const {
  if (!node.is<prim::Map, prim::Concat>()) return node.operands[0];
  return std::ranges::max(node.operands, {}, [&](ValueId operand) { return weights_[operand]; });
}

Axes Layouts::choose(const Node& node) const {
  if (node.is<prim::Reshape>()) return through_reshape(node);
  const ValueId leader = leading_operand(node);
  Axes order = orders_[leader];
  if (const auto* transpose = node.as<prim::Transpose>()) {
    for (int& axis : order) axis = position_of(axis, transpose->order);
  } else if (const auto* windows = node.as<prim::Windows>()) {
    // The place in the window is slowest, so that vectors run across windows.
    for (int& axis : order) axis += axis > windows->axis ? 1 : 0;
    order.insert(order.begin(), windows->axis + 1);
  } else if (std::ssize(order) != node.type.rank() || weights_[leader] == 0) {
    return axis_range(0, node.type.rank());
  }
  return order;
}

Axes Layouts::through_reshape(const Node& node) const {
  // Each axis goes where the fastest of the operand's axes that it has a part of is.
  const ValueId operand = node.operands[0];
  const std::vector<double> from = typical_strides(graph_[operand].type.shape, graph_.guards());
  const std::vector<double> to = typical_strides(node.type.shape, graph_.guards());
  Axes order = axis_range(0, node.type.rank());
  std::ranges::stable_sort(order, {}, [&](int axis) {
    const int holder = static_cast<int>(
        std::ranges::find_if(from, [&](double step) { return step <= to[axis]; }) - from.begin());
    int place = position_of(holder, orders_[operand]);
    for (int held = holder - 1; held >= 0 && (axis == 0 || from[held] < to[axis - 1]); --held) {
      if (graph_[operand].type.shape[held] != 1)
        place = std::max(place, position_of(held, orders_[operand]));
    }
    return place;
  });
  return order;
}

Dim Layouts::offset(ValueId value, const Index& index) const {
  if (const auto found = embedded_.find(value); found != embedded_.end()) {
    Index place = found->second.start;
    for (std::size_t axis = 0; axis < place.size(); ++axis) {
      if (graph_[value].type.shape[axis] != 1) place[axis] += index[axis];
    }
    return offset(found->second.whole, place);
  }
  const Shape& shape = graph_[value].type.shape;
  const auto gap = gaps_.find(value);
  Dim offset;
  Dim skipped;
  for (int before = 0; const int axis : orders_[value]) {
    if (gap != gaps_.end() && before++ == gap->second.axes) skipped = offset * gap->second.elements;
    if (shape[axis] != 1) offset = offset * shape[axis] + index[axis];
  }
  return offset + skipped;
}

Shape Layouts::extent(ValueId value) const {
  Shape shape = pick(graph_[value].type.shape, orders_[value]);
  const auto gap = gaps_.find(value);
  if (gap == gaps_.end()) return shape;
  const auto [axes, elements] = gap->second;
  Shape sizes(shape.begin(), shape.begin() + axes);
  sizes.push_back(product(std::span(shape).subspan(axes)) + elements);
  return sizes;
}

bool Layouts::keeps_rows(ValueId view) const {
  const Node& node = graph_[view];
  Axes order = orders_[view];
  std::erase_if(order, [&](int axis) { return node.type.shape[axis] == 1; });
  if (order.empty()) return true;
  Index index = generic_index(node.type.shape);
  const Dim here = offset(node.operands[0], index_in_operand(graph_, node, index));
  index[order.back()] += 1;
  return offset(node.operands[0], index_in_operand(graph_, node, index)) - here == 1;
}

}  // namespace treadle
