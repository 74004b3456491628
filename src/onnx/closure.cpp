#include "onnx/closure.h"

#include <set>

#include "graph/parts.h"
#include "treadle/host_function.h"

namespace treadle::onnx {
namespace {

std::vector<ValueId> ids_of(const ops::Arrays& arrays) {
  std::vector<ValueId> ids;
  for (const ops::Array& array : arrays) ids.push_back(array.id());
  return ids;
}

}  // namespace

Closure::Closure(Graph& graph, const ops::Arrays& captured, std::vector<TensorType> types)
    : graph_(&graph),
      // The results of a function that is never called are equal to nothing, and never fold.
      parameters_(ops::apply_all(
          graph, prim::Host{std::make_shared<HostFunction>(), std::move(types)}, {})) {
  std::set<ValueId> seen;
  for (const ops::Array& array : captured) {
    if (seen.insert(array.id()).second) captured_.push_back(array);
  }
}

Subgraph Closure::close(const ops::Arrays& results) const {
  return std::make_shared<Graph>(carve(*graph_, ids_of(operands(parameters_)), ids_of(results)));
}

ops::Arrays Closure::operands(const ops::Arrays& rest) const {
  ops::Arrays all = captured_;
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

}  // namespace treadle::onnx
