#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "treadle/array.h"

namespace treadle {

using Axes = std::vector<int>;
/// A type that may be left to the function.
using AnyType = std::optional<ElementType>;

}  // namespace treadle

namespace treadle::numpy {

/// One axis, several, or by default all.
struct Over {
  Over() = default;
  // NOLINTBEGIN(*-explicit-*)
  Over(int axis) : axes(Axes{axis}) {}
  Over(std::initializer_list<int> axes) : axes(axes) {}
  Over(Axes axes) : axes(std::move(axes)) {}
  // NOLINTEND(*-explicit-*)

  std::optional<Axes> axes;
};

/// The type that operands of `types` are brought to. Their shapes play no part.
TREADLE_API ArrayType result_type(const std::vector<ArrayType>& types);

/// Floats become integers by truncation and saturate. A real type drops an imaginary part.
TREADLE_API Array astype(const Array& x, ElementType dtype);
/// The same bytes as another type. The last axis changes in size to suit.
TREADLE_API Array view(const Array& x, ElementType dtype);

/// Runs `body`, which must not ask for any array's elements, as one operation. Outside `jit` it is
/// then compiled as a whole, and its errors begin with `name`.
TREADLE_API Arrays fused(std::string_view name, const std::function<Arrays()>& body);

}  // namespace treadle::numpy
