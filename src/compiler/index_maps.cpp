#include "compiler/index_maps.h"

#include <algorithm>

#include "base/error.h"

namespace treadle {
namespace {

/// Starts the names of generic symbols. It is not valid UTF-8, so no model has it.
constexpr char kGeneric = '\xFE';

bool is_generic(const Dim::Atom& symbol) { return symbol.name[0] == kGeneric; }

}  // namespace

Index reshape_index(std::span<const Dim> index, std::span<const Dim> from,
                    std::span<const Dim> to) {
  // Where trailing axes of both have equal products, the two parts are independent. Treating them
  // so avoids quotients that symbolic sizes would keep from simplifying.
  for (std::size_t i = 1; i < from.size(); ++i) {
    const Dim tail = product(from.last(i));
    for (std::size_t j = 1; j < to.size() && tail != 1; ++j) {
      if (product(to.last(j)) != tail) continue;
      const std::size_t rest = from.size() - i;
      return joined(reshape_index(index.first(rest), from.first(rest), to.first(to.size() - j)),
                    unflatten(flatten(index.last(i), from.last(i)), to.last(j)));
    }
  }
  return unflatten(flatten(index, from), to);
}

Index index_in_operand(const Graph& graph, const Node& view, const Index& index) {
  const Shape& source = graph[view.operands[0]].type.shape;
  if (view.is<prim::Barrier>()) return index;
  if (view.is<prim::Reshape>()) return reshape_index(index, view.type.shape, source);
  Index result = index;
  if (const auto* transpose = view.as<prim::Transpose>()) {
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      result[transpose->order[axis]] = index[axis];
    }
  } else if (const auto* slice = view.as<prim::Slice>()) {
    const bool single = slice->length == 1;  // Its step may be huge.
    result[slice->axis] = single ? slice->start : slice->start + index[slice->axis] * slice->step;
  } else if (const auto* windows = view.as<prim::Windows>()) {
    const int axis = windows->axis;
    result[axis] = index[axis] * windows->stride + index[axis + 1] * windows->dilation;
    result.erase(result.begin() + axis + 1);
  } else {
    ensure(view.is<prim::Broadcast>(), "not a view");
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      const Dim& size = source[axis];
      if (size == 1 || !graph.guards().equal(size, view.type.shape[axis])) result[axis] = 0;
    }
  }
  return result;
}

int quotient_depth(std::span<const Dim> index) {
  int depth = 0;
  for (const Dim& coordinate : index) {
    for (const Dim::Term& term : coordinate.terms()) {
      for (const Dim::AtomPtr& atom : term.factors) {
        if (atom->numerator.any_symbol(is_generic))
          depth = std::max(depth, 1 + quotient_depth({&atom->numerator, 1}));
      }
    }
  }
  return depth;
}

bool mentions(const Dim& dim, const Dim& symbol) {
  const std::string name = to_string(symbol);
  return dim.any_symbol([&](const Dim::Atom& atom) { return atom.name == name; });
}

Index generic_index(const Shape& shape) {
  Index index;
  for (const Dim& size : shape) {
    const std::int64_t last = std::max<std::int64_t>(size.range().max, 1) - 1;
    index.push_back(Dim::symbol(cat(kGeneric, index.size()), {0, last}));
  }
  return index;
}

Index instantiate(const Index& generic, const Index& actual) {
  Index result;
  for (const Dim& coordinate : generic) {
    result.push_back(coordinate.substitute([&](const Dim::Atom& symbol) -> std::optional<Dim> {
      if (!is_generic(symbol)) return std::nullopt;
      return actual[std::stoul(symbol.name.substr(1))];
    }));
  }
  return result;
}

}  // namespace treadle
