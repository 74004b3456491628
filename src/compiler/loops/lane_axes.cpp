#include "compiler/loops/lane_axes.h"

#include <algorithm>
#include <map>
#include <set>

namespace treadle::loops {
namespace {

/// Sorts all axes of all values into classes, by following each from operands to results.
class AxisClasses {
 public:
  explicit AxisClasses(const Loop& loop) : loop_(loop), body_(loop.body) {
    for (ValueId value = 0; value < body_.size(); ++value) {
      starts_.push_back(static_cast<int>(parents_.size()));
      for (int axis = 0; axis < rank(value); ++axis) parents_.push_back(starts_.back() + axis);
    }
    crossed_.resize(parents_.size());
    for (ValueId value = 0; value < body_.size(); ++value) {
      std::visit([&](const auto& p) { follow(p, value); }, body_[value].primitive);
    }
    for (const Loop::Carry& carry : loop.carries) join_all(carry.inner, carry.next);
    // An axis that a value has twice, as an outer product does, meets itself.
    for (ValueId value = 0; value < body_.size(); ++value) {
      std::set<int> seen;
      for (int axis = 0; axis < rank(value); ++axis) {
        if (!seen.insert(class_of(value, axis)).second) cross(value, axis);
      }
    }
  }

  int class_of(ValueId value, int axis) {
    int at = starts_[value] + axis;
    while (parents_[at] != at) at = parents_[at] = parents_[parents_[at]];
    return at;
  }
  /// Whether elements at different positions of the axis ever meet.
  bool is_crossed(ValueId value, int axis) { return crossed_[class_of(value, axis)]; }

 private:
  int rank(ValueId value) const { return body_[value].type.rank(); }
  ValueId operand(ValueId value, int number = 0) const { return body_[value].operands[number]; }
  const Dim& size(ValueId value, int axis) const { return body_[value].type.shape[axis]; }

  void cross(ValueId value, int axis) { crossed_[class_of(value, axis)] = true; }
  void join(ValueId a, int axis_of_a, ValueId b, int axis_of_b) {
    if (size(a, axis_of_a) == 1 || size(b, axis_of_b) == 1) return;
    if (is_crossed(a, axis_of_a)) cross(b, axis_of_b);
    parents_[class_of(a, axis_of_a)] = class_of(b, axis_of_b);
  }
  void join_all(ValueId a, ValueId b) {
    for (int axis = 0; axis < rank(a); ++axis) join(a, axis, b, axis);
  }
  /// For a node that works along `axes`, and leaves the others alone.
  void along(ValueId value, const Axes& axes) {
    for (const ValueId source : body_[value].operands) {
      if (rank(source) != rank(value)) continue;
      for (int axis = 0; axis < rank(value); ++axis) {
        if (std::ranges::count(axes, axis) == 0) {
          join(source, axis, value, axis);
        } else {
          cross(source, axis);
          cross(value, axis);
        }
      }
    }
  }

  void follow(const auto& /*primitive*/, ValueId value) { along(value, {}); }
  void follow(const prim::Slice& p, ValueId value) { along(value, {p.axis}); }
  void follow(const prim::Pad& p, ValueId value) { along(value, {p.axis}); }
  void follow(const prim::Concat& p, ValueId value) { along(value, {p.axis}); }
  void follow(const prim::Cumulative& p, ValueId value) { along(value, {p.axis}); }
  void follow(const prim::Reduce& p, ValueId value) { along(value, p.axes); }

  void follow(const prim::Transpose& p, ValueId value) {
    for (int axis = 0; axis < rank(value); ++axis) join(operand(value), p.order[axis], value, axis);
  }

  void follow(const prim::Windows& p, ValueId value) {
    for (int axis = 0; axis < rank(operand(value)); ++axis) {
      if (axis != p.axis) join(operand(value), axis, value, axis < p.axis ? axis : axis + 1);
    }
    cross(operand(value), p.axis);
    cross(value, p.axis);
    cross(value, p.axis + 1);
  }

  /// An axis survives if it has the same size, and as many elements before it.
  void follow(const prim::Reshape& /*p*/, ValueId value) {
    const auto find = [&](ValueId from, int axis, ValueId to) {
      const auto before = [&](ValueId v, int count) {
        return product(std::span(body_[v].type.shape).first(count));
      };
      for (int other = 0; other < rank(to); ++other) {
        if (size(to, other) == size(from, axis) && before(to, other) == before(from, axis)) {
          return join(from, axis, to, other);
        }
      }
      cross(from, axis);
    };
    for (int axis = 0; axis < rank(value); ++axis) find(value, axis, operand(value));
    for (int axis = 0; axis < rank(operand(value)); ++axis) find(operand(value), axis, value);
  }

  void follow(const prim::Dot& p, ValueId value) {
    const ValueId left = operand(value, 0);
    const ValueId right = operand(value, 1);
    const int kept = rank(left) - p.depth;
    for (int axis = 0; axis < rank(value); ++axis) {
      if (axis < kept) join(left, axis, value, axis);
      if (axis < p.batch) join(right, axis, value, axis);
      if (axis >= kept) join(right, axis - kept + p.batch + p.depth, value, axis);
    }
    for (int axis = 0; axis < p.depth; ++axis) {
      cross(left, kept + axis);
      cross(right, p.batch + axis);
    }
  }

  void follow_indexed(const Axes& follows, ValueId data, ValueId picked) {
    for (int axis = 0; axis < rank(data); ++axis) {
      if (follows[axis] != prim::kIndexed && size(data, axis) == size(picked, follows[axis])) {
        join(data, axis, picked, follows[axis]);
        continue;
      }
      cross(data, axis);
      if (follows[axis] != prim::kIndexed) cross(picked, follows[axis]);
    }
  }

  void follow(const prim::Gather& p, ValueId value) {
    const Node& node = body_[value];
    for (const ValueId index : std::span(node.operands).subspan(1)) join_all(index, value);
    if (!reads_table(loop_, node)) follow_indexed(p.follows, operand(value), value);
  }

  void follow(const prim::Scatter& p, ValueId value) {
    const ValueId updates = operand(value, 1);
    join_all(operand(value), value);
    for (const ValueId index : std::span(body_[value].operands).subspan(2))
      join_all(index, updates);
    follow_indexed(p.follows, value, updates);
    for (int axis = 0; axis < rank(updates); ++axis) {
      if (std::ranges::count(p.follows, axis) == 0) cross(updates, axis);
    }
  }

  const Loop& loop_;
  const Graph& body_;
  std::vector<int> starts_;  ///< By value: the number of its first axis.
  std::vector<int> parents_;
  std::vector<bool> crossed_;
};

}  // namespace

bool reads_table(const Loop& loop, const Node& node) {
  // Up to this size, choosing among registers is faster than a gather.
  constexpr std::int64_t kMostChoices = 8;
  const auto* gather = node.as<prim::Gather>();
  if (gather == nullptr) return false;
  Dim choices = 1;
  for (std::size_t axis = 0; axis < gather->follows.size(); ++axis) {
    if (gather->follows[axis] == prim::kIndexed)
      choices *= loop.body[node.operands[0]].type.shape[axis];
  }
  return choices.range().max > kMostChoices &&
         std::ranges::count(loop.constants, node.operands[0], &Loop::Port::inner) > 0;
}

LaneAxes find_lanes(const Loop& loop, std::int64_t unrolled) {
  const Graph& body = loop.body;
  if (body.size() == 0) return {};
  AxisClasses classes(loop);
  // The free axes of each value, with the values that have the most elements along them first.
  std::vector<std::pair<std::int64_t, std::vector<std::pair<int, Dim>>>> values;
  for (ValueId value = 0; value < body.size(); ++value) {
    auto& [count, axes] = values.emplace_back(-1, std::vector<std::pair<int, Dim>>());
    for (int axis = 0; const Dim& size : body[value].type.shape) {
      if (!classes.is_crossed(value, axis) && size.range().max > unrolled) {
        axes.emplace_back(classes.class_of(value, axis), size);
        count *= body.guards().example(size);
      }
      ++axis;
    }
    if (body[value].is<prim::Input>() &&
        std::ranges::count(loop.constants, value, &Loop::Port::inner) > 0) {
      count = 0;  // It may be a table, whose axes are nobody's lanes.
    }
  }
  std::ranges::stable_sort(values, [](const auto& a, const auto& b) {
    return std::pair(a.first, b.second.size()) < std::pair(b.first, a.second.size());
  });

  // The largest gives the lanes. An unrelated axis can share one of its size that it never meets.
  LaneAxes found;
  std::map<int, int> lane_of;
  for (const auto& [number, size] : values[0].second) {
    lane_of[number] = static_cast<int>(found.lanes.size());
    found.lanes.push_back(size);
  }
  const auto meets = [&](int number, int lane) {
    return std::ranges::any_of(values, [&](const auto& value) {
      const auto is_on = [&](const auto& axis) {
        return lane_of.contains(axis.first) && lane_of.at(axis.first) == lane;
      };
      return std::ranges::count(value.second, number, &std::pair<int, Dim>::first) > 0 &&
             std::ranges::any_of(value.second, is_on);
    });
  };
  for (const auto& value : values) {
    for (const auto& [number, size] : value.second) {
      for (int lane = 0; lane < std::ssize(found.lanes) && !lane_of.contains(number); ++lane) {
        if (found.lanes[lane] == size && !meets(number, lane)) lane_of[number] = lane;
      }
    }
  }
  for (ValueId value = 0; value < body.size(); ++value) {
    std::vector<Role>& roles = found.roles.emplace_back(body[value].type.rank());
    for (int axis = 0; axis < std::ssize(roles); ++axis) {
      const auto lane = lane_of.find(classes.class_of(value, axis));
      if (lane != lane_of.end()) roles[axis] = {Role::Kind::lane, lane->second};
    }
  }
  return found;
}

}  // namespace treadle::loops
