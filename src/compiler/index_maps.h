#pragma once

#include <span>

#include "graph/graph.h"

namespace treadle {

/// The index in `to` of the element that has `index` in `from`, where both are row-major.
Index reshape_index(std::span<const Dim> index, std::span<const Dim> from, std::span<const Dim> to);

/// The index in its operand of the element that the view has at `index`.
Index index_in_operand(const Graph& graph, const Node& view, const Index& index);

/// An index that stands for every element of `shape`, with a symbol for each axis.
Index generic_index(const Shape& shape);
/// Puts `actual` in place of the symbols of a generic index.
Index instantiate(const Index& generic, const Index& actual);

/// How deep quotients lie in one another in a generic index. Each reshape may add a level, and
/// with it multiply both the length of the index and its coefficients.
int quotient_depth(std::span<const Dim> index);
inline constexpr int kDeepestQuotient = 3;

/// Whether `dim` depends on `symbol`.
bool mentions(const Dim& dim, const Dim& symbol);

/// The items at `axes`, in that order.
template <class T>
std::vector<T> pick(const std::vector<T>& items, std::span<const int> axes) {
  std::vector<T> picked;
  picked.reserve(axes.size());
  for (const int axis : axes) picked.push_back(items[axis]);
  return picked;
}

/// The indices, one after another.
template <class... Parts>
Index joined(const Parts&... parts) {
  Index index;
  (index.insert(index.end(), parts.begin(), parts.end()), ...);
  return index;
}

}  // namespace treadle
