#include "graph/primitives.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/overloaded.h"
#include "base/text.h"

namespace treadle {

Axes axis_range(int begin, int end) {
  Axes axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

std::string to_string(const TensorType& type) { return cat(type.dtype, type.shape); }

std::string name_of(const Primitive& primitive) {
  static constexpr std::array kNames{
      "input",   "constant",  "size",      "iota",       "map",    "cast",    "bitcast",
      "reshape", "transpose", "broadcast", "slice",      "pad",    "concat",  "windows",
      "gather",  "scatter",   "reduce",    "cumulative", "sort",   "fourier", "dot",
      "mix",     "stored",    "barrier",   "composite",  "result", "call",    "scan",
      "stepped", "while",     "cond",      "custom",     "host"};
  static_assert(kNames.size() == std::variant_size_v<Primitive>);
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return cat(map->fn);
  if (const auto* composite = std::get_if<prim::Composite>(&primitive)) return composite->name;
  if (const auto* call = std::get_if<prim::Call>(&primitive)) return call->name;
  return kNames.at(primitive.index());
}

std::string to_string(const Primitive& primitive) {
  const auto list = [](const auto&... parts) { return cat('(', (cat(' ', parts) + ...), " )"); };
  const Overloaded attributes{
      [&](const prim::Input& p) { return list(p.number); },
      [&](const prim::Constant& p) {
        return p.value.count() == 1 ? list(p.value[0].to_double()) : std::string();
      },
      [&](const prim::Size& p) { return list(p.value); },
      [&](const prim::Transpose& p) { return list(p.order); },
      [&](const prim::Slice& p) { return list(p.axis, p.start, p.step); },
      [&](const prim::Pad& p) { return list(p.axis, p.before); },
      [&](const prim::Concat& p) { return list(p.axis); },
      [&](const prim::Windows& p) { return list(p.axis, p.stride, p.dilation); },
      [&](const prim::Gather& p) { return list(p.follows); },
      [&](const prim::Scatter& p) {
        return list(p.follows, p.combine ? cat(*p.combine) : "set",
                    p.unique ? "unique" : "ordered");
      },
      [&](const prim::Reduce& p) { return list(p.fn, p.axes); },
      [&](const prim::Cumulative& p) { return list(p.fn, p.axis); },
      [&](const prim::Dot& p) { return list(p.batch, p.depth); },
      [&](const prim::Mix& p) { return list(p.matrix, p.axes); },
      [&](const prim::Sort& p) {
        return list(p.axis, p.descending ? "down" : "up", p.positions ? "positions" : "values");
      },
      [&](const prim::Fourier& p) {
        return list(p.axis, p.inverse ? "inverse" : "forward", p.real ? "real" : "complex");
      },
      [&](const prim::Result& p) { return list(p.number); },
      [&](const prim::Scan& p) {
        return list(p.length, p.constants, p.carries, p.reverse ? "reverse" : "forward");
      },
      [&](const prim::While& p) { return list(p.constants); },
      [](const auto&) { return std::string(); },
  };
  return name_of(primitive) + std::visit(attributes, primitive);
}

}  // namespace treadle
