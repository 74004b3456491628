// The kernel of a Mix. One thread holds the whole of the mixed axes, and transforms them one after
// another.

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/index_maps.h"
#include "compiler/sweep_space.h"
#include "schedules/prefetch.h"

namespace treadle {
namespace {

using kernel::Value;

struct Multiple {
  double factor;
  Value value;
};

/// Starts from a term that needs no multiplication, if there is one.
Value sum_of(std::vector<Multiple> terms) {
  std::ranges::stable_partition(terms, [](const Multiple& term) { return term.factor == 1; });
  const auto& [scale, first] = terms[0];
  Value sum = scale == 1 ? first : first * first.like(scale);
  for (const auto& [factor, value] : std::span(terms).subspan(1))
    sum = std::abs(factor) != 1 ? fma(value, value.like(factor), sum)
          : factor == 1         ? sum + value
                                : sum - value;
  return sum;
}

/// The product of `row` and the elements. Winograd's points come in pairs of opposite signs, so
/// rows differ by the sign of their odd part, or columns by that of every other row. Written so,
/// about half of the work is the same for several rows, and the builder does it once.
Value combine(const std::vector<double>& row, const std::function<Value(std::size_t)>& element) {
  std::array<std::vector<Multiple>, 2> parts;
  bool paired = false;
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (row[i] == 0) continue;
    Multiple& term = parts.at(i % 2).emplace_back(row[i], element(i));
    if (i + 1 == row.size() || std::abs(row[i + 1]) != std::abs(row[i])) continue;
    const Value partner = element(++i);
    term.value = row[i] == term.factor ? term.value + partner : term.value - partner;
    paired = true;
  }
  auto& [even, odd] = parts;
  if (!paired && !even.empty() && !odd.empty()) {
    const double last = odd.back().factor;
    for (Multiple& term : odd) term.factor /= last;
    return sum_of({{1, sum_of(even)}, {last, sum_of(odd)}});
  }
  even.insert(even.end(), odd.begin(), odd.end());
  return even.empty() ? element(0).like(0) : sum_of(even);
}

/// Off where a member of the group has cropped the result at `index` away.
Value is_kept(const Sweeping& sweeping, const Index& index) {
  Value kept = sweeping.builder.always();
  for (const ValueId member : sweeping.group.members) {
    const auto* slice = sweeping.emission.graph[member].as<prim::Slice>();
    if (slice == nullptr) continue;
    const Index place = instantiate(sweeping.emission.fusion.membership[member].position, index);
    kept = kept & sweeping.builder.less(place[slice->axis], slice->length);
  }
  return kept;
}

}  // namespace

void write_mix(const Sweeping& sweeping) {
  const auto& [emission, group, space, builder, elements, team] = sweeping;
  const auto& [matrix, axes] = *sweeping.anchor().as<prim::Mix>();
  const kernel::Point& point = team.points[0];
  std::map<std::pair<int, std::int64_t>, Value> stages;
  // The element at `index` once the first `done` axes are mixed.
  const std::function<Value(int, Index)> mixed = [&](int done, Index index) {
    const Shape bounds(axes, std::ssize(matrix) + std::ssize(matrix[0]));
    const std::pair key{done, flatten(index, bounds).value()};
    if (const auto found = stages.find(key); found != stages.end()) return found->second;
    if (done == 0)
      return stages[key] = elements.get(sweeping.anchor().operands[0], index, point.mask);
    return stages[key] = combine(matrix[index[done - 1].value()], [&](std::size_t column) {
             index[done - 1] = static_cast<std::int64_t>(column);
             return mixed(done - 1, index);
           });
  };
  const Shape sizes(axes, std::ssize(matrix));
  const auto write_all = [&] {
    for (std::int64_t place = 0; place < product(sizes).value(); ++place) {
      Index index = space.index(point);
      std::ranges::copy(unflatten(place, sizes), index.begin());
      elements.write(group.outputs, index, point.mask & is_kept(sweeping, index), team.active,
                     {{group.anchor, mixed(axes, index)}});
    }
  };
  // There are more streams than a CPU's hardware follows.
  emission.context.target.is_gpu() ? write_all()
                                   : prefetching_along(builder, kernel::kChannelsAhead, write_all);
}

}  // namespace treadle
