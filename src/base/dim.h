#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace treadle {

/// Inclusive bounds. The extremes of int64 stand for "unbounded".
struct Range {
  std::int64_t min;
  std::int64_t max;
};

/// The values of symbols, by name.
using Bindings = std::map<std::string, std::int64_t, std::less<>>;

/// A symbolic integer: a polynomial over symbols and floor quotients, kept in a normal form so
/// that `==` compares structure. It serves for tensor sizes and for indices inside kernels.
///
/// There is no remainder node: `a % b` is `a - b * (a / b)`, so an index that is split into axes
/// and then multiplied by their strides collapses to itself without any rewrite rule.
class Dim {
 public:
  struct Atom;
  using AtomPtr = std::shared_ptr<const Atom>;
  struct Term {
    std::int64_t coefficient;
    std::vector<AtomPtr> factors;
  };

  Dim(std::int64_t value = 0) : offset_(value) {}  // NOLINT(*-explicit-*): a number is a Dim.

  /// A symbol. The default range is that of a tensor size: empty tensors are never symbolic.
  static Dim symbol(std::string name, Range range = {1, std::int64_t{1} << 40});
  static Dim of(const AtomPtr& atom);

  bool is_constant() const { return terms_ == nullptr; }
  std::optional<std::int64_t> constant() const;
  /// The value of a Dim that is known to be constant.
  std::int64_t value() const;

  /// A Dim is the sum of its offset and its terms.
  std::int64_t offset() const { return offset_; }
  std::span<const Term> terms() const;

  Range range() const;
  /// A number that divides every value of this Dim; 0 for the constant 0.
  std::int64_t divisor() const;
  bool any_symbol(const std::function<bool(const Atom&)>& matches) const;
  std::int64_t evaluate(const Bindings& bindings) const;
  /// Replaces each symbol for which `replacement` has a value.
  Dim substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const;
  std::uint64_t hash() const;

  /// Arithmetic throws on overflow. Division rounds down, and needs a positive divisor.
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
  friend Dim operator%(const Dim& a, const Dim& b) { return a - b * (a / b); }
  Dim& operator+=(const Dim& other) { return *this = *this + other; }
  Dim& operator*=(const Dim& other) { return *this = *this * other; }

  /// True if both are the same expression. To ask about their values, see `Guards`.
  friend bool operator==(const Dim& a, const Dim& b);
  friend std::string to_string(const Dim& dim);

 private:
  Dim(std::int64_t offset, std::vector<Term> terms);

  std::int64_t offset_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// A symbol, or the quotient of two Dims.
struct Dim::Atom {
  std::string name;  ///< Empty for a quotient.
  Dim numerator;
  Dim denominator;
  Range range;
  std::uint64_t hash;

  bool is_symbol() const { return !name.empty(); }
};

inline Dim ceil_div(const Dim& a, const Dim& b) { return (a + b - 1) / b; }
inline Dim round_up(const Dim& a, const Dim& b) { return ceil_div(a, b) * b; }

using Shape = std::vector<Dim>;
/// A position in a shape.
using Index = std::vector<Dim>;

Dim product(std::span<const Dim> sizes);
std::vector<std::int64_t> evaluate(std::span<const Dim> dims, const Bindings& sizes);
/// The row-major position of `index` in `shape`, and its inverse.
Dim flatten(std::span<const Dim> index, std::span<const Dim> shape);
Index unflatten(const Dim& position, std::span<const Dim> shape);

}  // namespace treadle
