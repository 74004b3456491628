#pragma once

#include <memory>
#include <variant>

#include "api/place.h"
#include "graph/graph.h"
#include "treadle/array.h"
#include "treadle/frontend.h"

namespace treadle {

struct Size::Symbolic {
  Dim dim;
  /// They end with the trace. A size that outlives it is just its example.
  std::weak_ptr<Guards> guards;
};

namespace array {

/// Row-major elements.
struct Buffer {
  std::shared_ptr<void> data;
  const Place* place = nullptr;
  bool committed = false;  ///< The user chose the place.
  bool borrowed = false;   ///< The elements may change after the current call.
  bool foreign = false;    ///< Others may read the memory without holding `data`.
};

/// A value in the graph of the `Trace` with that serial number.
struct Tracer {
  std::uint64_t trace = 0;
  ValueId id = 0;
};

/// What remains of an array whose elements are gone.
struct Released {
  std::string reason;
};

}  // namespace array

struct Array::State {
  ArrayType type;
  std::variant<array::Buffer, Number, array::Tracer, array::Released> content;
};

namespace array {

template <class Content>
Array make_array(ArrayType type, Content content) {
  return Array(std::make_shared<Array::State>(std::move(type), std::move(content)));
}

template <class Content>
Content* content_if(const Array& x) {
  return std::get_if<Content>(&x.state().content);
}

/// The type that stands for `type` in a graph.
TensorType graph_type(const ArrayType& type);
/// The sizes of the tensor that holds an array of `type`.
std::vector<std::int64_t> stored_sizes(const ArrayType& type);
std::int64_t stored_bytes(const ArrayType& type);

/// The elements of an array that is not traced. Throws if it was released.
Buffer buffer_of(const Array& x);
/// A number as a scalar of `type` in host memory. Throws if an integer does not fit.
Array store(const Number& number, ElementType type, bool weak = false);
/// The elements of an array that is not traced, in host memory that never changes.
Literal literal_of(const Array& x);

const Place& default_place();
const Frontend& frontend();
/// Runs `work` through the frontend's `run_unlocked`, if it has one.
void run_unlocked(const std::function<void()>& work);

}  // namespace array
}  // namespace treadle
