#include <map>

#include "ops/ops.h"
#include "transforms/linear.h"
#include "transforms/support.h"

namespace treadle::transforms {

void Cotangent::add(const Array& whole) { whole_ = ops::add_tangents(whole_, whole); }

void Cotangent::add_at(int axis, const Dim& start, const Array& part) {
  if (start.is_constant() && part.size(axis).is_constant()) {
    parts_.push_back({axis, start.value(), part});
  } else {
    add(pad(part, axis, start, type_.shape[axis] - start - part.size(axis)));
  }
}

void Cotangent::add_scattered(Axes follows, Arrays operands, bool unique) {
  scattered_.push_back({{std::move(follows), Fn::add, unique}, std::move(operands)});
}

/// Parts that do not overlap are laid side by side in a row, and only the rows are added.
Tangent Cotangent::sum_of_parts() const {
  std::vector<Part> parts = parts_;
  std::ranges::stable_sort(parts, {}, [](const Part& p) { return std::pair(p.axis, p.start); });
  std::multimap<std::pair<int, std::int64_t>, Arrays> rows;  // By their axis and their end.
  for (const auto& [axis, start, array] : parts) {
    Arrays row;
    std::int64_t end = 0;
    if (auto fit = rows.upper_bound({axis, start});
        fit != rows.begin() && std::prev(fit)->first.first == axis) {
      --fit;
      end = fit->first.second;
      row = std::move(rows.extract(fit).mapped());
    }
    row.push_back(pad(array, axis, start - end, 0));
    rows.emplace(std::pair(axis, start + array.size(axis).value()), std::move(row));
  }
  Tangent total;
  for (const auto& [place, row] : rows) {
    const auto [axis, end] = place;
    total = ops::add_tangents(total, pad(concatenate(row, axis), axis, 0, type_.shape[axis] - end));
  }
  return total;
}

Tangent Cotangent::total(const Tangent& base) const {
  Tangent sum = ops::add_tangents(base, ops::add_tangents(whole_, sum_of_parts()));
  for (const auto& [scatter, operands] : scattered_) {
    const Array data = sum ? *sum : ops::zeros(operands[0].graph(), type_);
    sum = ops::apply(scatter, joined(Arrays{data}, operands));
  }
  return sum;
}

}  // namespace treadle::transforms
