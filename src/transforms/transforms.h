#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/rules.h"

/// Derivatives and batching. Each transform reads a closed graph `f`, and adds what it makes of it
/// to another `graph`, which holds the arrays that it is given. Results are ordinary nodes, so
/// transforms compose in any order. New nodes have the origin of the node that they come from.
namespace treadle::transforms {

using ops::Array;
using ops::Arrays;
using ops::Batch;
using ops::Batched;
using ops::Dual;
using ops::Knowns;
using ops::Tangent;
using ops::Tangents;

/// Picks some of a list of values.
using Mask = std::vector<bool>;

/// Applies `f` to each of `size` examples. An output that no batched operand reaches may stay
/// unbatched: see `ops::spread`. Users' kernels and host functions run once for each example.
Batch vmap(Graph& graph, const Graph& f, const Batch& operands, const Dim& size);

/// Forward mode: the outputs of `f`, and their tangents.
Dual jvp(Graph& graph, const Graph& f, const Arrays& operands, const Tangents& tangents);

/// The outputs of a function at one point, and its derivative there.
struct Linearized {
  Arrays outputs;
  Arrays residuals;
  /// Takes the residuals and then a tangent for each active operand, and gives one for each output.
  Subgraph linear;
};
Linearized linearize(Graph& graph, const Graph& f, const Arrays& operands, const Mask& active);

/// From a cotangent for each output of `f`, one for each input. `f` must be linear in the inputs
/// that `operands` leaves out, and the others get none.
Tangents transpose(Graph& graph, const Graph& f, const Knowns& operands,
                   const Tangents& cotangents);

/// The cotangent of each active operand of a linearized function. The residuals may be others of
/// the same types, in another graph.
Tangents pull_back(Graph& graph, const Graph& linear, const Arrays& residuals,
                   const Tangents& cotangents);

/// Reverse mode in one step: the outputs of `f`, and the cotangent of each active operand.
Dual vjp(Graph& graph, const Graph& f, const Arrays& operands, const Mask& active,
         const Tangents& cotangents);

/// Applies `f`. Reverse mode keeps only the operands, and computes the rest a second time.
Arrays checkpoint(Graph& graph, Subgraph f, const Arrays& operands);

/// The results of `scan`, whose gradient keeps carries in number only about twice the square root
/// of the length, for the price of running each step a second time.
Arrays checkpointed_scan(Graph& graph, const prim::Scan& scan, const Arrays& operands);

// In the two below, `f` may hold anything, such as users' kernels and host functions. The rules are
// called only when a derivative needs them, perhaps more than once and in any graph, and may apply
// the same function again. Zeros are written out, also for values that are not floats. The first
// `captured` operands are values that `f` closes over: rules get them like any other, but it is an
// error to differentiate by them.

/// Gives the results and their tangents.
using JvpRule = std::function<Dual(Graph&, const Arrays& operands, const Arrays& tangents)>;
Arrays custom_jvp(Graph& graph, std::string name, Subgraph f, const Arrays& operands, JvpRule rule,
                  int captured = 0);

/// The way back from one run of a `VjpRule`: a cotangent for each operand.
using Backward = std::function<Tangents(Graph&, const Arrays& residuals, const Arrays& cotangents)>;
struct Forward {
  Arrays results;
  Arrays residuals;
  Backward backward;
};
using VjpRule = std::function<Forward(Graph&, const Arrays& operands)>;
/// Such a function has no forward mode.
Arrays custom_vjp(Graph& graph, std::string name, Subgraph f, const Arrays& operands, VjpRule rule,
                  int captured = 0);

}  // namespace treadle::transforms
