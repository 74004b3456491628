#pragma once

#include <vector>

#include "base/dim.h"

namespace treadle {

/// Answers questions about symbolic sizes, and remembers what the answers assumed.
///
/// A model is imported and compiled with an example value for each symbol. A question that ranges
/// cannot settle is answered for the example, and becomes a guard: the compiled program serves
/// exactly the sizes for which all of its guards hold.
class Guards {
 public:
  Guards() = default;
  explicit Guards(Bindings example) : example_(std::move(example)) {}

  bool equal(const Dim& a, const Dim& b);
  bool equal(std::span<const Dim> a, std::span<const Dim> b);
  bool less(const Dim& a, const Dim& b);
  /// Where the two may be equal, these lean to the symbolic one, whose guard then allows the tie.
  Dim min(const Dim& a, const Dim& b);
  Dim max(const Dim& a, const Dim& b);
  /// The example's value, which the program then requires.
  std::int64_t pin(const Dim& dim);

  /// The example's value, with no guard. It is for messages and for choices that only affect speed.
  std::int64_t example(const Dim& dim) const { return dim.evaluate(example_); }
  std::vector<std::int64_t> example(std::span<const Dim> shape) const;

  struct Condition {
    enum class Relation : std::uint8_t { zero, not_zero, not_negative };
    Dim value;
    Relation relation;

    bool operator==(const Condition&) const = default;
  };
  std::span<const Condition> conditions() const { return conditions_; }
  bool hold(const Bindings& sizes) const;

 private:
  void require(Dim value, Condition::Relation relation);

  Bindings example_;
  std::vector<Condition> conditions_;
};

}  // namespace treadle
