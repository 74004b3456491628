// Symbolic indices, and the instructions that compute them.

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "kernel/builder.h"

namespace treadle::kernel {
namespace {

/// Starts the names of the builder's symbols. It is not valid UTF-8, so no model has it.
constexpr char kOwn = '\xFF';

/// Sorts after the depth of any scope, so that sums become vectors as late as they can.
constexpr int kVectorDepth = std::numeric_limits<int>::max();

}  // namespace

Dim Builder::define(std::string name, Value integer, Range range) {
  name.insert(name.begin(), kOwn);
  const int depth = integer.lanes() > 1 ? kVectorDepth : static_cast<int>(scopes_.size());
  symbols_.try_emplace(name, Symbol{integer, depth});
  return Dim::symbol(std::move(name), range);
}

Dim Builder::name(Value integer, Range range) {
  if (const auto known = integer.constant()) return known->to_int();
  const Value index = cast(integer, index_type());
  return define(cat(index.id), index, range);
}

Dim Builder::lane(int width) {
  if (width == 1) return 0;
  return name(emit({Op::lanes, {index_type(), width}}, true), {0, width - 1});
}

int Builder::lanes_of(const Dim& index) const {
  int lanes = 1;
  index.any_symbol([&](const Dim::Atom& symbol) {
    if (const auto found = symbols_.find(symbol.name); found != symbols_.end()) {
      lanes = found->second.value.lanes();
    }
    return lanes > 1;
  });
  return lanes;
}

int Builder::depth_of(const Dim& index) const {
  int depth = 0;
  index.any_symbol([&](const Dim::Atom& symbol) {
    if (const auto found = symbols_.find(symbol.name); found != symbols_.end()) {
      depth = std::max(depth, found->second.depth);
    }
    return false;
  });
  return depth;
}

Value Builder::argument(const Dim& size) {
  const auto number = std::ranges::find(scalars_, size) - scalars_.begin();
  if (number == std::ssize(scalars_)) scalars_.push_back(size);
  return emit({Op::argument, {DType::i64}, {}, number}, true);
}

Value Builder::value(const Dim::AtomPtr& atom) {
  // The host computes what it can.
  if (const Dim whole = Dim::of(atom); depth_of(whole) == 0)
    return cast(argument(whole), index_type());
  if (atom->is_symbol()) return symbols_.at(atom->name).value;

  const Value top = value(atom->numerator);
  const auto divisor = static_cast<std::uint64_t>(atom->denominator.constant().value_or(0));
  if (std::has_single_bit(divisor)) {
    return map(Fn::shift_right, {top, constant(index_type(), std::countr_zero(divisor))});
  }
  const Value bottom = value(atom->denominator);
  if (atom->numerator.range().min >= 0) {
    const DType natural = index_type() == DType::i32 ? DType::u32 : DType::u64;
    const Value numerator = bitcast(top, natural);
    return bitcast(numerator / bitcast(bottom, natural), index_type());
  }
  const Value negative = top < top.like(0);
  return select(negative, top - bottom + top.like(1), top) / bottom;
}

Value Builder::value(const Dim& index) {
  // Terms of outer loops are summed first, so that their sum is invariant in inner ones. The offset
  // comes last, where unrolled copies share all the rest and it folds into an address.
  std::vector<std::pair<int, const Dim::Term*>> terms;
  for (const Dim::Term& term : index.terms()) {
    int depth = 0;
    for (const auto& factor : term.factors) depth = std::max(depth, depth_of(Dim::of(factor)));
    terms.emplace_back(depth, &term);
  }
  std::ranges::stable_sort(terms, {}, [](const auto& entry) { return entry.first; });

  std::optional<Value> sum;
  for (const auto& [depth, term] : terms) {
    Value part = value(term->factors[0]);
    for (const auto& factor : std::span(term->factors).subspan(1)) part = part * value(factor);
    if (term->coefficient != 1) part = part * constant(index_type(), term->coefficient);
    sum = sum ? *sum + part : part;
  }
  const Value offset = constant(index_type(), index.offset());
  if (!sum) return offset;
  return index.offset() == 0 ? *sum : *sum + offset;
}

Value Builder::less(const Dim& a, const Dim& b) {
  Dim slack = b - a - 1;
  if (const int lanes = lanes_of(slack); lanes > 1 && lanes_of(slack / lanes) == 1) {
    slack = slack / lanes;
  }
  const Range range = slack.range();
  if (range.min >= 0 || range.max < 0) return constant(DType::boolean, range.min >= 0);
  const Value excess = value(Dim(slack.offset()) - slack);
  return excess <= constant(index_type(), slack.offset());
}

Dim Builder::min(const Dim& a, const Dim& b) {
  const Range difference = (a - b).range();
  if (difference.max <= 0) return a;
  if (difference.min >= 0) return b;
  // A common factor stays outside, where alignment and masks can see it.
  const std::int64_t unit = std::gcd(a.divisor(), b.divisor());
  const Dim x = a / unit;
  const Dim y = b / unit;
  const Range range{std::min(x.range().min, y.range().min), std::min(x.range().max, y.range().max)};
  const Value first = value(x);
  return name(kernel::min(first, value(y)), range) * unit;
}

}  // namespace treadle::kernel
