#include "compiler/seams.h"

#include <set>

namespace treadle {
namespace {

/// Each piece repeats the kernel's body, so they must be few, and some vectors long.
constexpr std::size_t kMostPieces = 4;
constexpr std::int64_t kFewestVectors = 4;
constexpr std::size_t kMostVisited = 96;

struct Piece {
  std::int64_t start;
  std::int64_t length;
};

/// The places along `axis` at which the outputs start to read something else, and its two ends.
std::set<std::int64_t> find_seams(const Sweeping& sweeping, int axis, std::int64_t length) {
  const Emission& emission = sweeping.emission;
  std::set<std::int64_t> seams{0, length};
  // A value, and the place of its first element.
  std::set<std::pair<ValueId, std::int64_t>> seen;
  const std::function<void(ValueId, const Dim&)> visit = [&](ValueId value, const Dim& origin) {
    const Node& node = emission.graph[value];
    const bool loaded =
        emission.fusion.storage[value] && std::ranges::count(sweeping.group.outputs, value) == 0;
    if (loaded || !origin.is_constant() || seen.size() > kMostVisited ||
        !seen.emplace(value, origin.value()).second) {
      return;
    }
    const auto place = [&](ValueId part, const Dim& start) {
      visit(part, start);
      const Dim end = start + emission.graph[part].type.shape[axis];
      for (const Dim& seam : {start, end})
        seams.insert(std::clamp<std::int64_t>(seam.constant().value_or(0), 0, length));
      return end;
    };
    if (const auto* slice = node.as<prim::Slice>(); slice != nullptr && slice->axis == axis) {
      if (slice->step == 1) visit(node.operands[0], origin - slice->start);
    } else if (const auto* pad = node.as<prim::Pad>(); pad != nullptr && pad->axis == axis) {
      place(node.operands[0], origin + pad->before);
    } else if (node.is<prim::Concat>() && node.as<prim::Concat>()->axis == axis) {
      for (Dim start = origin; const ValueId part : node.operands) start = place(part, start);
    } else if (node.is<prim::Map, prim::Cast, prim::Bitcast, prim::Stored, prim::Slice, prim::Pad,
                       prim::Concat>()) {
      for (const ValueId operand : node.operands) visit(operand, origin);
    }
  };
  for (const ValueId output : sweeping.group.outputs) visit(output, 0);
  return seams.size() == 2 || seen.size() > kMostVisited ? std::set<std::int64_t>() : seams;
}

std::vector<Piece> find_pieces(const Sweeping& sweeping, int axis) {
  const std::int64_t lanes = sweeping.team.lanes;
  const auto length = sweeping.space.shape[axis].constant();
  if (!length) return {};
  const std::set<std::int64_t> seams = find_seams(sweeping, axis, *length);
  // The masks at such seams are scalars already.
  if (std::ranges::all_of(seams, [&](std::int64_t at) { return at % lanes == 0 || at == length; }))
    return {};
  std::vector<Piece> pieces;
  for (std::int64_t start = 0; const std::int64_t end : seams) {
    if (end - start >= kFewestVectors * lanes) pieces.push_back({start, end - start});
    start = end;
  }
  return pieces.size() <= kMostPieces ? pieces : std::vector<Piece>();
}

}  // namespace

void write_between_seams(const Sweeping& sweeping, const kernel::Point& point) {
  const auto& [emission, group, space, builder, elements, team] = sweeping;
  const Index index = space.index(point);
  const auto write = [&](const Index& at) {
    elements.write(group.outputs, at, point.mask, team.active, {});
  };
  if (emission.context.target.is_gpu() || team.lanes == 1 || !point.mask.is_true() ||
      space.merged > 1) {
    return write(index);
  }
  const int axis = space.outer.back();
  const Dim first = index[axis] - builder.lane(team.lanes);
  const std::vector<Piece> pieces = find_pieces(sweeping, axis);
  const std::function<void(std::span<const Piece>)> choose = [&](std::span<const Piece> rest) {
    if (rest.empty()) return write(index);
    const auto [start, length] = rest.front();
    const Dim offset = first - start;
    const auto within = [&] {
      Index known = index;
      known[axis] = start + builder.name(builder.value(offset), {0, length - team.lanes}) +
                    builder.lane(team.lanes);
      write(known);
    };
    builder.branch(builder.less(-1, offset) & builder.less(offset + team.lanes - 1, length), within,
                   [&] { choose(rest.subspan(1)); });
  };
  choose(pieces);
}

}  // namespace treadle
