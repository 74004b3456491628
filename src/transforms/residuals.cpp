#include "transforms/split.h"

namespace treadle::transforms {
namespace {

/// Costs are in simple operations on one element. A byte is written and later read, and memory
/// moves about one in the time of eight operations.
constexpr double kPerByte = 8;
constexpr double kTranscendental = 12;

bool only_moves(const Node& node) {
  return node.is<prim::Constant, prim::Size, prim::Iota, prim::Reshape, prim::Transpose,
                 prim::Broadcast, prim::Slice, prim::Windows, prim::Pad>();
}

double elements(const Graph& f, ValueId value) {
  double count = 1;
  for (const std::int64_t size : f.guards().example(f[value].type.shape)) {
    count *= static_cast<double>(size);
  }
  return count;
}

/// The cost of computing a node again, or nothing if it would take a kernel of its own.
std::optional<double> work_of(const Graph& f, ValueId value) {
  const Node& node = f[value];
  if (only_moves(node)) return 0;
  if (const auto* map = node.as<prim::Map>()) {
    return elements(f, value) * (is_transcendental(map->fn) ? kTranscendental : 1);
  }
  if (node.is<prim::Cast, prim::Bitcast, prim::Concat, prim::Gather>()) return elements(f, value);
  const auto* composite = node.as<prim::Composite>();
  if (composite == nullptr) return std::nullopt;
  double total = 0;
  for (ValueId inner = 0; inner < composite->body->size(); ++inner) {
    if ((*composite->body)[inner].is<prim::Input>()) continue;
    const auto work = work_of(*composite->body, inner);
    if (!work) return std::nullopt;
    total += *work;
  }
  return total;
}

class Planner {
 public:
  Planner(const Graph& f, const Ids& needed, const Mask& free)
      : f_(f), needed_(needed), free_(free) {
    for (ValueId value = 0; value < f.size(); ++value) work_.push_back(work_of(f, value));
  }

  /// Keeps what is needed, and only makes views again. Of a sliced value it keeps the `whole`, or
  /// else each slice.
  Mask keeping(bool whole) const {
    return stops_where([&](ValueId value) {
      return !only_moves(f_[value]) || (!whole && f_[value].is<prim::Slice>());
    });
  }

  /// Keeps what cannot be computed again. Where kept values only flow into one that is no larger,
  /// as the terms of a sum do, keeps that instead.
  Mask recomputing() const {
    Mask stops = stops_where([&](ValueId value) { return !work_[value]; });
    const Mask used = ancestors(f_, needed_, stops);
    std::vector<int> readers(f_.size());
    for (const ValueId value : needed_) ++readers[value];
    for (ValueId value = 0; value < f_.size(); ++value) {
      if (!used[value] || stops[value]) continue;
      for (const ValueId operand : f_[value].operands) ++readers[operand];
    }
    for (ValueId value = 0; value < f_.size(); ++value) {
      if (!used[value] || stops[value]) continue;
      double spared = 0;
      for (const ValueId operand : f_[value].operands) {
        if (stops[operand] && readers[operand] == 1) spared += traffic(operand);
      }
      stops[value] = spared > 0 && spared >= traffic(value);
    }
    return stops;
  }

  double cost(const Mask& stops) const {
    const Mask used = ancestors(f_, needed_, stops);
    double total = 0;
    for (ValueId value = 0; value < f_.size(); ++value) {
      if (used[value]) total += stops[value] ? traffic(value) : work_[value].value_or(0);
    }
    return total;
  }

 private:
  Mask stops_where(const std::function<bool(ValueId)>& keeps) const {
    Mask stops = free_;
    for (ValueId value = 0; value < f_.size(); ++value) stops[value] = stops[value] || keeps(value);
    return stops;
  }
  double traffic(ValueId value) const {
    return free_[value] ? 0 : kPerByte * elements(f_, value) * byte_width(f_[value].type.dtype);
  }

  const Graph& f_;
  const Ids& needed_;
  const Mask& free_;
  std::vector<std::optional<double>> work_;
};

}  // namespace

Ids choose_residuals(const Graph& f, const Ids& needed, const Mask& free) {
  const Planner planner(f, needed, free);
  const Mask stops =
      std::ranges::min({planner.keeping(true), planner.keeping(false), planner.recomputing()}, {},
                       [&](const Mask& plan) { return planner.cost(plan); });
  const Mask used = ancestors(f, needed, stops);
  Ids kept;
  for (ValueId value = 0; value < f.size(); ++value) {
    if (used[value] && stops[value] && !free[value]) kept.push_back(value);
  }
  return kept;
}

}  // namespace treadle::transforms
