#include "base/dim.h"

#include <algorithm>
#include <compare>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"

namespace treadle {
namespace {

using Term = Dim::Term;
using Factors = std::vector<Dim::AtomPtr>;
constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();

[[noreturn]] void overflow() { fail(ErrorKind::argument, "a size does not fit in 64 bits"); }

std::int64_t add(std::int64_t a, std::int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) overflow();
  return a;
}

std::int64_t multiply(std::int64_t a, std::int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) overflow();
  return a;
}

std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  if (b <= 0) fail(ErrorKind::argument, "a size is divided by ", b);
  return a / b - (a % b < 0 ? 1 : 0);
}

bool unbounded(std::int64_t bound) { return bound == kLowest || bound == kHighest; }

Range operator+(Range a, Range b) {
  const auto sum = [](std::int64_t x, std::int64_t y, std::int64_t otherwise) {
    return unbounded(x) || unbounded(y) || __builtin_add_overflow(x, y, &x) ? otherwise : x;
  };
  return {sum(a.min, b.min, kLowest), sum(a.max, b.max, kHighest)};
}

Range operator*(Range a, Range b) {
  const auto times = [](std::int64_t x, std::int64_t y) -> std::int64_t {
    if (x == 0 || y == 0) return 0;
    const std::int64_t extreme = (x < 0) == (y < 0) ? kHighest : kLowest;
    return unbounded(x) || unbounded(y) || __builtin_mul_overflow(x, y, &x) ? extreme : x;
  };
  const auto [min, max] = std::minmax(
      {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  return {min, max};
}

std::strong_ordering compare(const Dim& a, const Dim& b);

std::strong_ordering compare_atoms(const Dim::AtomPtr& a, const Dim::AtomPtr& b) {
  if (a == b) return std::strong_ordering::equal;
  if (const auto order = a->hash <=> b->hash; order != 0) return order;
  if (const auto order = a->name <=> b->name; order != 0) return order;
  if (const auto order = compare(a->numerator, b->numerator); order != 0) return order;
  return compare(a->denominator, b->denominator);
}

bool atom_before(const Dim::AtomPtr& a, const Dim::AtomPtr& b) { return compare_atoms(a, b) < 0; }

std::strong_ordering compare(const Factors& a, const Factors& b) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                compare_atoms);
}

std::strong_ordering compare(const Dim& a, const Dim& b) {
  if (const auto order = a.offset() <=> b.offset(); order != 0) return order;
  return std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        const auto order = x.coefficient <=> y.coefficient;
        return order != 0 ? order : compare(x.factors, y.factors);
      });
}

Range range_of(const Term& term) {
  Range range{term.coefficient, term.coefficient};
  for (const auto& factor : term.factors) range = range * factor->range;
  return range;
}

Dim to_dim(const Term& term) {
  Dim result = term.coefficient;
  for (const auto& factor : term.factors) result *= Dim::of(factor);
  return result;
}

/// `term / divisor`, if it divides exactly.
std::optional<Term> divide(const Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0 ||
      !std::ranges::includes(term.factors, divisor.factors, atom_before)) {
    return std::nullopt;
  }
  Term quotient{term.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors),
                              atom_before);
  return quotient;
}

std::optional<Term> as_term(const Dim& dim) {
  if (dim.is_constant()) return Term{dim.offset(), {}};
  if (dim.offset() == 0 && dim.terms().size() == 1) return dim.terms()[0];
  return std::nullopt;
}

/// `dim` as `whole * divisor + rest`, where `whole` takes the terms that divide exactly.
std::pair<Dim, Dim> split(const Dim& dim, const Term& divisor) {
  Dim whole = divisor.factors.empty() ? floor_div(dim.offset(), divisor.coefficient) : 0;
  for (const Term& term : dim.terms()) {
    if (const auto quotient = divide(term, divisor)) whole += to_dim(*quotient);
  }
  return {whole, dim - whole * to_dim(divisor)};
}

Dim quotient_atom(const Dim& a, const Dim& b) {
  const Range top = a.range();
  const Range bottom{std::max<std::int64_t>(b.range().min, 1),
                     std::max<std::int64_t>(b.range().max, 1)};
  const auto bound = [](std::int64_t x, std::int64_t y) {
    return unbounded(x) ? x : floor_div(x, y);
  };
  const Range range{bound(top.min, top.min < 0 ? bottom.min : bottom.max),
                    bound(top.max, top.max < 0 ? bottom.max : bottom.min)};
  if (range.min == range.max) return range.min;
  return Dim::of(std::make_shared<Dim::Atom>(Dim::Atom{{}, a, b, range, mix(a.hash(), b.hash())}));
}

/// `a / b`, where no term of `a` is a multiple of `b`.
Dim divide_rest(const Dim& a, const Dim& b, std::int64_t coefficient) {
  // (g * q + r) / (g * c) is q / c when 0 <= r < g. This is what drops the lane from an index.
  for (const Term& term : a.terms()) {
    const std::int64_t common = std::gcd(term.coefficient, coefficient);
    if (common == 1) continue;
    const auto [whole, rest] = split(a, {common, {}});
    const Range range = rest.range();
    if (range.min >= 0 && range.max < common) return whole / (b / common);
  }
  // (x / y + c) / b is (x + c * y) / (y * b).
  if (a.terms().size() == 1) {
    const Term& only = a.terms()[0];
    if (only.coefficient == 1 && only.factors.size() == 1 && !only.factors[0]->is_symbol()) {
      const Dim::Atom& inner = *only.factors[0];
      return (inner.numerator + inner.denominator * a.offset()) / (inner.denominator * b);
    }
  }
  return quotient_atom(a, b);
}

}  // namespace

Dim::Dim(std::int64_t offset, std::vector<Term> terms) : offset_(offset) {
  std::ranges::sort(terms,
                    [](const Term& a, const Term& b) { return compare(a.factors, b.factors) < 0; });
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term& term : terms) {
    if (!merged.empty() && compare(merged.back().factors, term.factors) == 0) {
      merged.back().coefficient = add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<std::vector<Term>>(std::move(merged));
}

Dim Dim::symbol(std::string name, Range range) {
  ensure(!name.empty(), "a symbol needs a name");
  if (range.min == range.max) return range.min;
  std::uint64_t hash = 0;
  for (const char letter : name) hash = mix(hash, static_cast<unsigned char>(letter));
  return of(std::make_shared<Atom>(Atom{std::move(name), 0, 0, range, hash}));
}

Dim Dim::of(const AtomPtr& atom) { return {0, {Term{1, {atom}}}}; }

std::optional<std::int64_t> Dim::constant() const {
  return is_constant() ? std::optional(offset_) : std::nullopt;
}

std::int64_t Dim::value() const {
  if (!is_constant()) bug(cat(*this, " is not constant"));
  return offset_;
}

std::span<const Term> Dim::terms() const { return terms_ ? *terms_ : std::span<const Term>(); }

Range Dim::range() const {
  if (is_constant()) return {offset_, offset_};
  Range range{offset_, offset_};
  for (const Term& term : terms()) range = range + range_of(term);

  // Term by term, the remainder c * (x - y * (x / y)) looks unbounded. Find it and bound it whole.
  for (const Term& term : terms()) {
    for (const AtomPtr& atom : term.factors) {
      const auto modulus = atom->is_symbol() ? std::nullopt : as_term(atom->denominator * of(atom));
      const auto scale = modulus ? divide(term, *modulus) : std::nullopt;
      if (!scale) continue;
      const Dim rest = *this + to_dim(*scale) * (atom->numerator - to_dim(*modulus));
      if (rest.terms().size() >= terms().size()) continue;
      const Range remainder{0, atom->denominator.range().max - 1};
      const Range other = rest.range() + range_of(*scale) * Range{-1, -1} * remainder;
      return {std::max(range.min, other.min), std::min(range.max, other.max)};
    }
  }
  return range;
}

std::int64_t Dim::divisor() const {
  std::int64_t result = std::gcd(offset_, 0);
  for (const Term& term : terms()) result = std::gcd(result, term.coefficient);
  return result;
}

bool Dim::any_symbol(const std::function<bool(const Atom&)>& matches) const {
  return std::ranges::any_of(terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomPtr& atom) {
      if (atom->is_symbol()) return matches(*atom);
      return atom->numerator.any_symbol(matches) || atom->denominator.any_symbol(matches);
    });
  });
}

std::int64_t Dim::evaluate(const Bindings& bindings) const {
  const auto value_of = [&](const Atom& atom) {
    if (!atom.is_symbol()) {
      return floor_div(atom.numerator.evaluate(bindings), atom.denominator.evaluate(bindings));
    }
    const auto found = bindings.find(atom.name);
    if (found == bindings.end()) bug(cat("symbol ", atom.name, " has no value"));
    return found->second;
  };
  std::int64_t sum = offset_;
  for (const Term& term : terms()) {
    std::int64_t value = term.coefficient;
    for (const AtomPtr& atom : term.factors) value = multiply(value, value_of(*atom));
    sum = add(sum, value);
  }
  return sum;
}

Dim Dim::substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const {
  Dim sum = offset_;
  for (const Term& term : terms()) {
    Dim value = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      value *= atom->is_symbol() ? replacement(*atom).value_or(of(atom))
                                 : atom->numerator.substitute(replacement) /
                                       atom->denominator.substitute(replacement);
    }
    sum += value;
  }
  return sum;
}

std::uint64_t Dim::hash() const {
  std::uint64_t hash = mix(0, offset_);
  for (const Term& term : terms()) {
    hash = mix(hash, term.coefficient);
    for (const AtomPtr& atom : term.factors) hash = mix(hash, atom->hash);
  }
  return hash;
}

Dim operator+(const Dim& a, const Dim& b) {
  const std::int64_t offset = add(a.offset_, b.offset_);
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.offset_ = offset;
    return sum;
  }
  std::vector<Term> terms = *a.terms_;
  terms.insert(terms.end(), b.terms_->begin(), b.terms_->end());
  return {offset, std::move(terms)};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return multiply(a.offset_, b.offset_);
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  std::vector<Term> terms;
  const auto scale = [&](const Dim& dim, std::int64_t factor) {
    if (factor == 0) return;
    for (const Term& term : dim.terms()) {
      terms.push_back({multiply(term.coefficient, factor), term.factors});
    }
  };
  scale(a, b.offset_);
  scale(b, a.offset_);
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(multiply(x.coefficient, y.coefficient), Factors{});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_before);
    }
  }
  return {multiply(a.offset_, b.offset_), std::move(terms)};
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b.is_constant() && (a.is_constant() || b.offset_ <= 0))
    return floor_div(a.offset_, b.offset_);
  if (b == 1) return a;
  if (const auto divisor = as_term(b)) {
    const auto [whole, rest] = split(a, *divisor);
    return whole + divide_rest(rest, b, divisor->coefficient);
  }
  // Long division by a sum, as in (6 * n * m + 6 * m) / (n + 1), kept only if it comes out even.
  const Term& leading =
      *std::ranges::max_element(b.terms(), {}, [](const Term& t) { return t.factors.size(); });
  const Dim whole = split(a, leading).first;
  return whole * b == a ? whole : divide_rest(a, b, 1);
}

bool operator==(const Dim& a, const Dim& b) {
  return a.offset_ == b.offset_ && (a.terms_ == b.terms_ || compare(a, b) == 0);
}

std::string to_string(const Dim& dim) {
  std::vector<std::string> summands;
  for (const Term& term : dim.terms()) {
    std::vector<std::string> factors;
    if (term.coefficient != 1) factors.push_back(cat(term.coefficient));
    for (const auto& atom : term.factors) {
      factors.push_back(atom->is_symbol()
                            ? atom->name
                            : cat("floor((", atom->numerator, ")/(", atom->denominator, "))"));
    }
    summands.push_back(join(factors, "*"));
  }
  if (dim.offset_ != 0 || summands.empty()) summands.push_back(cat(dim.offset_));
  return join(summands, " + ");
}

std::vector<std::int64_t> evaluate(std::span<const Dim> dims, const Bindings& sizes) {
  std::vector<std::int64_t> values;
  values.reserve(dims.size());
  for (const Dim& dim : dims) values.push_back(dim.evaluate(sizes));
  return values;
}

Dim product(std::span<const Dim> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Dim(1), std::multiplies());
}

Dim flatten(std::span<const Dim> index, std::span<const Dim> shape) {
  Dim position;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    position = position * shape[axis] + index[axis];
  }
  return position;
}

Index unflatten(const Dim& position, std::span<const Dim> shape) {
  Index index(shape.size());
  const auto outermost = static_cast<std::size_t>(
      std::ranges::find_if(shape, [](const Dim& size) { return size != 1; }) - shape.begin());
  Dim rest = position;
  for (std::size_t axis = shape.size(); axis-- > outermost;) {
    const Dim above = axis == outermost ? 0 : rest / shape[axis];
    index[axis] = rest - above * shape[axis];
    rest = above;
  }
  return index;
}

}  // namespace treadle
