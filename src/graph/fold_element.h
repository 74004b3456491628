#pragma once

#include <optional>
#include <span>
#include <variant>

#include "base/guards.h"
#include "base/scalar.h"

namespace treadle {

/// An element that is known before a run. It is a Dim only if it is symbolic, and then stands for a
/// whole number that its tensor's type holds exactly.
using FoldedElement = std::variant<Scalar, Dim>;

/// `value` as an element of `dtype`. It is pinned if that type could not hold it.
FoldedElement to_element(const Dim& value, DType dtype, Guards& guards);
/// The value of an integer or boolean element.
Dim to_dim(const FoldedElement& element);
/// The value of any element, unless it has a fraction or is too large.
std::optional<Dim> whole_number(const FoldedElement& element);
/// The element of a tensor of `dtype`, pinned if it is symbolic.
Scalar to_scalar(const FoldedElement& element, DType dtype, Guards& guards);

/// Applies `fn` to operands of `dtype`. Symbols stay wherever a Dim can express the result.
FoldedElement fold_function(Fn fn, DType dtype, std::span<const FoldedElement> operands,
                            Guards& guards);

}  // namespace treadle
