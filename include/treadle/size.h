#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "treadle/export.h"

namespace treadle {

/// The size of an axis. It is a number, except while `jit` traces a function for sizes that vary.
/// Then arithmetic stays symbolic, and whatever the function learns about a size, by comparing it
/// or by taking its `value`, becomes a condition under which the compiled code is used.
class TREADLE_API Size {
 public:
  struct Symbolic;

  Size() = default;
  Size(std::integral auto value)  // NOLINT(*-explicit-*): a number is a size.
      : example_(static_cast<std::int64_t>(value)) {}
  Size(std::int64_t example, std::shared_ptr<const Symbolic> symbolic)
      : example_(example), symbolic_(std::move(symbolic)) {}

  /// The number. Code that is traced with it serves this size only.
  std::int64_t value() const { return symbolic_ ? pin() : example_; }
  /// The number in the call that is being traced. It is for messages: no result may depend on it.
  std::int64_t example() const { return example_; }
  /// Null for a plain number.
  const std::shared_ptr<const Symbolic>& symbolic() const { return symbolic_; }

 private:
  std::int64_t pin() const;

  std::int64_t example_ = 0;
  std::shared_ptr<const Symbolic> symbolic_;
};

using Sizes = std::vector<Size>;

TREADLE_API Size operator+(const Size& a, const Size& b);
TREADLE_API Size operator*(const Size& a, const Size& b);
/// Rounds down, and throws for a divisor of 0.
TREADLE_API Size operator/(const Size& a, const Size& b);
TREADLE_API bool operator==(const Size& a, const Size& b);
TREADLE_API bool operator<(const Size& a, const Size& b);
inline Size operator-(const Size& a) { return a * -1; }
inline Size operator-(const Size& a, const Size& b) { return a + -b; }
inline Size operator%(const Size& a, const Size& b) { return a - a / b * b; }
inline bool operator>(const Size& a, const Size& b) { return b < a; }
inline bool operator<=(const Size& a, const Size& b) { return !(b < a); }
inline bool operator>=(const Size& a, const Size& b) { return !(a < b); }

inline std::string to_string(const Size& size) { return std::to_string(size.example()); }

}  // namespace treadle
