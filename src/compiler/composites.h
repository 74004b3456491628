#pragma once

#include <algorithm>

#include "graph/graph.h"

/// For the passes that come before `simplify`, and so still see composites.
namespace treadle {

inline bool is_composite(const Node& node, std::string_view name) {
  return node.is<prim::Composite>() && node.as<prim::Composite>()->name == name;
}

template <class T>
const T& attribute(const Node& composite, std::string_view name) {
  const std::vector<prim::Attribute>& all = composite.as<prim::Composite>()->attributes;
  return std::get<T>(std::ranges::find(all, name, &prim::Attribute::name)->value);
}

}  // namespace treadle
