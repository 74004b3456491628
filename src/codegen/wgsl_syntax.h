#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/target.h"
#include "kernel/ir.h"

namespace treadle::wgsl {

/// One expression for each lane of a value, or for each 32-bit word of it.
using Expressions = std::vector<std::string>;

/// How scalars and their functions are spelled in WGSL. Every result is safe to use as an operand,
/// and may repeat its own operands.
///
/// Narrow integers are held extended to 32 bits, and f16 and bf16 as their bits. Without the
/// feature, a 64-bit integer is a vector of its low and high words.
class Syntax {
 public:
  explicit Syntax(const Target::Wgsl& features) : features_(features) {}

  /// Throws if the device lacks the type.
  std::string_view type(DType dtype) const;
  std::string literal(Scalar scalar) const;
  /// `fn` of operands whose type, a select's condition aside, is `dtype`.
  std::string call(Fn fn, DType dtype, const Expressions& x) const;
  std::string convert(const std::string& value, DType from, DType to) const;
  /// A float that the driver's compiler can neither fold nor fuse with what uses it.
  static std::string opaque(const std::string& value, DType dtype);

  /// Packs elements into words as memory holds them. The last is padded with zeros.
  Expressions to_words(std::span<const std::string> elements, DType dtype) const;
  /// The first `count` elements in the words.
  Expressions from_words(std::span<const std::string> words, DType dtype, int count) const;

  /// The definitions of the helper functions that `text` calls.
  std::string helpers_for(std::string_view text) const;

 private:
  bool is_pair(DType dtype) const {
    return is_integer(dtype) && bit_width(dtype) == 64 && !features_.int64;
  }
  std::string integer_call(Fn fn, DType dtype, const Expressions& x) const;
  std::string pair_call(Fn fn, DType dtype, const Expressions& x) const;
  std::string between_integers(const std::string& value, DType from, DType to) const;
  std::string float_to_integer(const std::string& value, DType from, DType to) const;

  Target::Wgsl features_;
};

/// How often a loop in the helpers of one division of pairs may repeat.
inline constexpr int kPairDivisionSteps = 64;

}  // namespace treadle::wgsl
