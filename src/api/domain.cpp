#include "api/domain.h"

#include <algorithm>

#include "base/error.h"

namespace treadle {
namespace {

Dim narrow_to(const Dim& dim, const Box& box) {
  return dim.substitute([&](const Dim::Atom& symbol) -> std::optional<Dim> {
    const Range range = box.at(symbol.name);
    return range.min == range.max ? Dim(range.min) : Dim::symbol(symbol.name, range);
  });
}

bool always_holds(Guards::Condition::Relation relation, Range value) {
  using enum Guards::Condition::Relation;
  if (relation == zero) return value.min == 0 && value.max == 0;
  return relation == not_zero ? value.min > 0 || value.max < 0 : value.min >= 0;
}

std::string widest_symbol(const Dim& dim, const Box& box) {
  std::string widest;
  std::int64_t most = 0;
  for (const auto& [name, range] : box) {
    const auto is_it = [&](const Dim::Atom& symbol) { return symbol.name == name; };
    if (range.max - range.min > most && dim.any_symbol(is_it)) {
      widest = name;
      most = range.max - range.min;
    }
  }
  ensure(most > 0, "a guard fails at a point of its own domain");
  return widest;
}

}  // namespace

Domain Domain::around(const Bindings& example, bool symbolic) {
  Domain domain{{}, std::make_shared<Guards>(example)};
  for (const auto& [name, size] : example) {
    const Range any = Dim::symbol(name).range();
    const bool varies = symbolic && size >= any.min && size <= any.max;
    domain.box[name] = varies ? any : Range{size, size};
  }
  return domain;
}

Shape Domain::narrow(const Shape& shape) const {
  Shape narrowed;
  for (const Dim& size : shape) narrowed.push_back(narrow_to(size, box));
  return narrowed;
}

bool Domain::contains(const Bindings& sizes) const {
  const auto in_box = [&](const auto& entry) {
    const std::int64_t size = sizes.at(entry.first);
    return size >= entry.second.min && size <= entry.second.max;
  };
  return std::ranges::all_of(box, in_box) && guards->hold(sizes);
}

std::optional<std::string> Domain::doubt(const Box& part) const {
  for (const auto& [name, range] : part) {
    if (range.min < box.at(name).min || range.max > box.at(name).max) return name;
  }
  for (const Guards::Condition& condition : guards->conditions()) {
    const Dim value = narrow_to(condition.value, part);
    if (!always_holds(condition.relation, value.range())) return widest_symbol(value, part);
  }
  return std::nullopt;
}

bool require_again(const Guards::Condition& condition, Guards& guards) {
  using enum Guards::Condition::Relation;
  if (condition.relation == not_negative) return !guards.less(condition.value, 0);
  return guards.equal(condition.value, 0) == (condition.relation == zero);
}

}  // namespace treadle
