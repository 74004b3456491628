#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/dim.h"
#include "base/function.h"
#include "base/literal.h"

namespace treadle {

class Graph;
struct Program;
using Axes = std::vector<int>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

std::string to_string(const TensorType& type);

/// The primitive operations. Each has one result. Nothing broadcasts or promotes implicitly, and
/// axes are never negative.
namespace prim {

struct Input {
  int number;
  TensorType type;
  bool operator==(const Input&) const = default;
};

struct Constant {
  Literal value;
  bool operator==(const Constant&) const = default;
};

/// A symbolic integer, as an i64 scalar.
struct Size {
  Dim value;
  bool operator==(const Size&) const = default;
};

/// 0, 1, 2 and so on, as an i64 vector.
struct Iota {
  Dim length;
  bool operator==(const Iota&) const = default;
};

/// Applies a scalar function to operands of one shape.
struct Map {
  Fn fn;
  bool operator==(const Map&) const = default;
};

/// Converts as `Scalar::cast` does.
struct Cast {
  DType to;
  bool operator==(const Cast&) const = default;
};

struct Reshape {
  Shape shape;
  bool operator==(const Reshape&) const = default;
};

/// Axis `i` of the result is axis `order[i]` of the operand.
struct Transpose {
  Axes order;
  bool operator==(const Transpose&) const = default;
};

/// Repeats axes of size 1. The rank stays.
struct Broadcast {
  Shape shape;
  bool operator==(const Broadcast&) const = default;
};

/// Along `axis`, the `length` elements at `start + i * step`, which must all exist.
struct Slice {
  int axis;
  Dim start;
  Dim length;
  std::int64_t step;
  bool operator==(const Slice&) const = default;
};

/// Surrounds `axis` of the first operand with copies of the second, a scalar.
struct Pad {
  int axis;
  Dim before;
  Dim after;
  bool operator==(const Pad&) const = default;
};

struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

/// Replaces `axis` by two, the window and the place in it: the element [..., w, p, ...] is the
/// operand's [..., w * stride + p * dilation, ...]. Only whole windows count. Pooling is a Reduce
/// of this, and convolution a Dot.
struct Windows {
  int axis;
  Dim size;
  std::int64_t stride;
  std::int64_t dilation;
  bool operator==(const Windows&) const = default;
};

/// Marks an axis of a Gather or Scatter whose position comes from an index operand.
inline constexpr int kIndexed = -1;

/// Operands: the data, then an integer tensor of the result's shape for each indexed axis. Along
/// axis `i`, the data is read at the result's position on axis `follows[i]`, or else at the next
/// index. A negative index counts from the end, and one out of range is an error at run time.
struct Gather {
  Axes follows;
  bool operator==(const Gather&) const = default;
};

/// The transpose of Gather. Operands: the data, the updates, then indices of the updates' shape.
/// Updates are applied in row-major order, and replace the element unless `combine` is set.
struct Scatter {
  Axes follows;
  std::optional<Fn> combine;
  bool operator==(const Scatter&) const = default;
};

/// Combines along the ascending `axes`, which stay with size 1. `fn` has a `Scalar::identity`.
struct Reduce {
  Fn fn;
  Axes axes;
  bool operator==(const Reduce&) const = default;
};

/// The inclusive running reduction along `axis`.
struct Cumulative {
  Fn fn;
  int axis;
  bool operator==(const Cumulative&) const = default;
};

/// [batch..., rows..., depth...] times [batch..., depth..., columns...] gives
/// [batch..., rows..., columns...]. The fields count axes. Sums are kept in the compute type.
struct Dot {
  int batch;
  int depth;
  bool operator==(const Dot&) const = default;
};

/// Multiplies each of the first `axes` axes by one small constant matrix, whose zeros are skipped.
struct Mix {
  std::vector<std::vector<double>> matrix;
  int axes;
  bool operator==(const Mix&) const = default;
};

/// The identity, which the compiler must keep in memory, in row-major order.
struct Stored {
  bool operator==(const Stored&) const = default;
};

/// Output `number` of a program of users' kernels, which has no symbols and no weights. Nodes that
/// share a program share its run. Each operand is an Input, a Stored or a Custom.
struct Custom {
  std::shared_ptr<const Program> program;
  int number;
  TensorType type;
  bool operator==(const Custom&) const = default;
};

struct Attribute {
  std::string name;
  std::variant<std::int64_t, double, std::vector<std::int64_t>> value;
  bool operator==(const Attribute&) const = default;
};

/// A named operation that means its `body` applied to the operands.
struct Composite {
  std::string name;
  std::vector<Attribute> attributes;
  std::shared_ptr<const Graph> body;
  bool operator==(const Composite&) const = default;
};

}  // namespace prim

using Primitive = std::variant<prim::Input, prim::Constant, prim::Size, prim::Iota, prim::Map,
                               prim::Cast, prim::Reshape, prim::Transpose, prim::Broadcast,
                               prim::Slice, prim::Pad, prim::Concat, prim::Windows, prim::Gather,
                               prim::Scatter, prim::Reduce, prim::Cumulative, prim::Dot, prim::Mix,
                               prim::Stored, prim::Custom, prim::Composite>;

/// A short name, such as "add" or "transpose".
std::string name_of(const Primitive& primitive);
/// The name and every attribute that the result's type does not give. Two primitives other than
/// constants, customs and composites are equal if their texts and result types are.
std::string to_string(const Primitive& primitive);

}  // namespace treadle
