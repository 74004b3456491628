#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/array.h"

/// How a composite or a call tells transforms to treat it, where its body would not do.
namespace treadle::ops {

/// A tangent or cotangent, of its value's type. None stands for zero, and only floats have any.
using Tangent = std::optional<Array>;
using Tangents = std::vector<Tangent>;

struct Dual {
  Arrays values;
  Tangents tangents;
};

/// The operands of a linear function: those that it is linear in are left out.
using Knowns = std::vector<std::optional<Array>>;

/// One array for each example of a batch: along a first axis if `batched`, else the same for all.
struct Batched {
  Array array;
  bool batched = false;
};
using Batch = std::vector<Batched>;

/// Applies the operation to other operands of the same types.
using Itself = std::function<Arrays(const Arrays&)>;

}  // namespace treadle::ops

namespace treadle {

/// Each rule may be left out, and the body then serves. A rule is called when a transform needs it,
/// with operands of the types that the node has, in any graph. It may keep no array. Under `vmap`
/// the rules are batched together with the body.
struct CallRules {
  /// The results and their tangents, which must be linear in the given ones. One at least is given.
  std::function<ops::Dual(const ops::Arrays& operands, const ops::Tangents&, const ops::Itself&)>
      jvp;
  /// For an operation that is applied to tangents: a cotangent for each operand, from one for each
  /// result, of which one at least is given. Those of known operands are ignored. An empty list
  /// leaves this case to the body.
  std::function<ops::Tangents(const ops::Knowns& operands, const ops::Tangents& cotangents)>
      transpose;
  /// The results with a first axis for the batch, or nothing to leave this case to the body.
  std::function<std::optional<ops::Arrays>(const ops::Batch& operands)> batch;
  /// Reverse mode keeps only the operands, and computes the body a second time.
  bool recompute = false;
  /// If set, the call can only be transposed, and this is the error for any other use.
  std::string refusal;
};

}  // namespace treadle

namespace treadle::ops {

/// `result` must be a composite. Gives the same one with `rules`.
Array with_rules(const Array& result, CallRules rules);

/// The same with only a derivative, which gives the tangent of the result.
using Derivative =
    std::function<Tangent(const Arrays& operands, const Array& result, const Tangents& tangents)>;
Array with_derivative(const Array& result, Derivative derivative);

/// A `prim::Call` of `body`, which is traced now.
Arrays call_with_rules(Graph& graph, std::string name, const Arrays& operands, const Function& body,
                       CallRules rules);

/// `x`, which derivatives take for a constant.
Array stop_gradient(const Array& x);
bool is_stop_gradient(const Primitive& primitive);

Array zeros(Graph& graph, const TensorType& type);
/// The tangent, with zeros written out.
Array or_zeros(const Tangent& tangent, const Array& like);
Tangent add_tangents(const Tangent& a, const Tangent& b);

/// The array with a first axis of `size`, along which it is repeated if it had none.
Array spread(const Batched& x, const Dim& size);

}  // namespace treadle::ops
