#pragma once

#include <functional>
#include <string_view>

#include "ops/array.h"
#include "treadle/array.h"

/// How a function on public arrays is written, once, so that it works both traced and at once:
///
///     Array softmax(const Array& x, int axis) {
///       return operation("softmax", [&] { return ops::softmax(value_of(x).data, axis); });
///     }
///
/// While a function is being traced, the body adds its nodes to that graph. Otherwise it gets a
/// graph of its own, whose inputs are the arrays that it uses, and which is compiled or found in a
/// cache, and run. A body may call any other public function, and all of it is fused.
namespace treadle::array {

/// A public array's place in the current graph.
struct Value {
  ops::Array data;  ///< If `complex`, it has one more axis, the last, for the two parts.
  bool complex = false;
  bool weak = false;

  ElementType dtype() const { return {data.dtype(), complex}; }
  int rank() const { return data.rank() - (complex ? 1 : 0); }
  /// Without the axis of the parts.
  Shape shape() const;
};

// The next five are for use in the body of an operation, and there not inside `ops::trace`.

Graph& current_graph();
Value value_of(const Array& x);
/// `x` converted to `type`, and no longer weak. A number is rounded only once, from its full
/// precision, and an integer that does not fit is an error. A real type drops an imaginary part.
Value value_of(const Array& x, ElementType type);
Array array_of(const Value& value);
inline Array array_of(const ops::Array& data) { return array_of(Value{data}); }
inline Array array_of(Array x) { return x; }

/// Errors in `body` are prefixed by `name`, unless this operation is a part of another.
Arrays operations(std::string_view name, const std::function<Arrays()>& body);

/// The same for one result, which `body` gives as an `Array`, a `Value` or an `ops::Array`.
template <class Body>
Array operation(std::string_view name, const Body& body) {
  return std::move(operations(name, [&] { return Arrays{array_of(body())}; }).front());
}

Dim to_dim(const Size& size);
Shape to_shape(const Sizes& sizes);
/// A size of the current graph.
Size to_size(const Dim& dim);
Sizes to_sizes(const Shape& shape);

}  // namespace treadle::array
