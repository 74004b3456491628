#include "base/guards.h"

#include <algorithm>

namespace treadle {

using enum Guards::Condition::Relation;

bool Guards::equal(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (a.range().max < b.range().min || b.range().max < a.range().min) return false;
  const bool answer = example(a) == example(b);
  require(a - b, answer ? zero : not_zero);
  return answer;
}

bool Guards::equal(std::span<const Dim> a, std::span<const Dim> b) {
  return std::ranges::equal(a, b, [&](const Dim& x, const Dim& y) { return equal(x, y); });
}

bool Guards::less(const Dim& a, const Dim& b) {
  if (a.range().max < b.range().min) return true;
  if (a.range().min >= b.range().max) return false;
  const bool answer = example(a) < example(b);
  require(answer ? b - a - 1 : a - b, not_negative);
  return answer;
}

Dim Guards::min(const Dim& a, const Dim& b) {
  if (a.range().max <= b.range().min) return a;
  if (b.range().max <= a.range().min) return b;
  if (a.is_constant()) return less(a, b) ? a : b;
  return less(b, a) ? b : a;
}

Dim Guards::max(const Dim& a, const Dim& b) {
  if (a.range().min >= b.range().max) return a;
  if (b.range().min >= a.range().max) return b;
  if (a.is_constant()) return less(b, a) ? a : b;
  return less(a, b) ? b : a;
}

std::int64_t Guards::pin(const Dim& dim) {
  require(dim - example(dim), zero);
  return example(dim);
}

std::vector<std::int64_t> Guards::example(std::span<const Dim> shape) const {
  return evaluate(shape, example_);
}

bool Guards::hold(const Bindings& sizes) const {
  return std::ranges::all_of(conditions_, [&](const Condition& condition) {
    const std::int64_t value = condition.value.evaluate(sizes);
    return condition.relation == not_negative ? value >= 0
                                              : (value == 0) == (condition.relation == zero);
  });
}

void Guards::require(Dim value, Condition::Relation relation) {
  if (value.is_constant() || (relation == not_negative && value.range().min >= 0)) return;
  Condition condition{std::move(value), relation};
  if (std::ranges::find(conditions_, condition) == conditions_.end()) {
    conditions_.push_back(std::move(condition));
  }
}

}  // namespace treadle
