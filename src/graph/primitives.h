#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/dim.h"
#include "base/function.h"
#include "base/literal.h"

namespace treadle {

class Graph;
struct CallRules;
struct HostFunction;
struct LoopKernel;
struct Program;

/// A graph inside a node. It is closed: whatever it uses from outside is an input. It shares the
/// guards of the graph around it.
using Subgraph = std::shared_ptr<const Graph>;

using Axes = std::vector<int>;

/// The axes from `begin` up to `end`.
Axes axis_range(int begin, int end);

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

std::string to_string(const TensorType& type);

/// The primitive operations. Nothing broadcasts or promotes implicitly, and axes are never
/// negative.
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

/// Reads the bits as another type of the same width. Neither is boolean.
struct Bitcast {
  DType to;
  bool operator==(const Bitcast&) const = default;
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
  bool unique = false;  ///< A promise that no two updates meet, so that their order is free.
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

/// The first `count` elements along `axis` in a stable order, or else their i64 `positions`. NaN is
/// the greatest value, and the two zeros are equal. Either zero or any NaN may stand for another.
struct Sort {
  int axis;
  Dim count;
  bool descending = false;
  bool positions = false;
  bool operator==(const Sort&) const = default;
};

/// The discrete Fourier transform along `axis`, not scaled, with a positive exponent if `inverse`.
/// The last axis is another one, and holds the real and the imaginary part. Further operands are
/// tables that the compiler adds, and do not change the result.
struct Fourier {
  int axis;
  bool inverse = false;
  /// The operand instead holds n real samples, in pairs or along a last axis of 1, and the result
  /// is the first n / 2 + 1 terms of their forward transform.
  bool real = false;
  bool operator==(const Fourier&) const = default;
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
  bool packed = false;  ///< Whether it holds a factor in the order in which products read it.
  bool operator==(const Stored&) const = default;
};

/// The identity, as a view. What is computed from it is never merged with, or moved up to, what is
/// computed from its operand, so a checkpoint's second computation stays one.
struct Barrier {
  bool operator==(const Barrier&) const = default;
};

struct Attribute {
  std::string name;
  std::variant<std::int64_t, double, std::vector<std::int64_t>> value;
  bool operator==(const Attribute&) const = default;
};

/// A named operation that means its `body` applied to the operands. Transforms follow its `rules`,
/// if it has any.
struct Composite {
  std::string name;
  std::vector<Attribute> attributes;
  Subgraph body;
  std::shared_ptr<const CallRules> rules;
  bool operator==(const Composite&) const = default;
};

/// Result `number` of its operand, which is one of the primitives below. These have any number of
/// results, and no other node reads them.
struct Result {
  int number;
  TensorType type;
  bool operator==(const Result&) const = default;
};

/// Means its `body` applied to the operands. Transforms follow its `rules`, if it has any.
struct Call {
  std::string name;
  Subgraph body;
  std::shared_ptr<const CallRules> rules;
  bool operator==(const Call&) const = default;
};

/// Operands: the constants, the first carries, and sequences whose first axis has `length`. The
/// body takes the constants, the carries and one element of each sequence, and gives the next
/// carries and then its outputs. Results: the last carries, and each output stacked along a new
/// first axis. In `reverse` the steps run from the last position to the first.
struct Scan {
  Subgraph body;
  Dim length;
  int constants = 0;
  int carries = 0;
  bool reverse = false;
  std::string reason;  ///< The compiler's note of why it could not make one kernel of the loop.
  bool operator==(const Scan&) const = default;
};

/// A loop that is one kernel. Only the compiler makes these, of scans.
struct Stepped {
  std::shared_ptr<const LoopKernel> kernel;
  std::vector<TensorType> results;
  bool operator==(const Stepped&) const = default;
};

/// Operands: the constants and the first carries, all of which both subgraphs take. While
/// `condition` gives true, a boolean scalar, `body` gives the next carries. Results: the last ones.
struct While {
  Subgraph condition;
  Subgraph body;
  int constants = 0;
  bool operator==(const While&) const = default;
};

/// Operands: an i32 scalar, and the inputs of every branch. Only the branch of that number runs, or
/// else the nearest.
struct Cond {
  std::vector<Subgraph> branches;
  bool operator==(const Cond&) const = default;
};

/// Runs a program of users' kernels or library calls, which has no weights and no control steps.
struct Custom {
  std::shared_ptr<const Program> program;
  std::vector<TensorType> results;
  bool operator==(const Custom&) const = default;
};

/// Calls a function of the user's on the host. One with an `effect` runs each time that it is
/// reached, in the order of the graph, even if nothing reads its results.
struct Host {
  std::shared_ptr<const HostFunction> function;
  std::vector<TensorType> results;
  bool effect = false;
  bool operator==(const Host&) const = default;
};

}  // namespace prim

using Primitive =
    std::variant<prim::Input, prim::Constant, prim::Size, prim::Iota, prim::Map, prim::Cast,
                 prim::Bitcast, prim::Reshape, prim::Transpose, prim::Broadcast, prim::Slice,
                 prim::Pad, prim::Concat, prim::Windows, prim::Gather, prim::Scatter, prim::Reduce,
                 prim::Cumulative, prim::Sort, prim::Fourier, prim::Dot, prim::Mix, prim::Stored,
                 prim::Barrier, prim::Composite, prim::Result, prim::Call, prim::Scan,
                 prim::Stepped, prim::While, prim::Cond, prim::Custom, prim::Host>;

/// A short name, such as "add" or "transpose".
std::string name_of(const Primitive& primitive);
/// The name and every attribute that the result's type does not give. Two primitives that hold
/// no constant, subgraph, program or function are equal if their texts and result types are.
std::string to_string(const Primitive& primitive);

}  // namespace treadle
