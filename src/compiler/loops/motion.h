#pragma once

#include <map>

#include "compiler/loops/loop.h"

/// Moves work out of a loop's body: before the loop, or behind it, where it is done for all steps
/// at once.
namespace treadle::loops {

/// What is worth moving. Each level includes those before it.
enum class Moving : std::uint8_t {
  heavy,     ///< What crosses long axes, and so cannot be done in one thread's registers.
  products,  ///< Products of any size.
  costly,    ///< Slow functions too, which a loop with few lanes would compute one at a time.
};

/// Computes once what is the same at every step.
void hoist_invariants(Loop& loop);
/// Each value of the body that never varies, in the graph around the loop.
std::map<ValueId, ops::Array> outside(const Loop& loop);
/// Does before the loop what no carry reaches, such as the input projections of a recurrent layer.
void hoist_work(Loop& loop, Moving moving);

/// Where a carry only sums terms, moves the linear work on them behind the loop. So a sum over the
/// lanes is taken once, and the gradient of a weight is one product over all steps. Parts
/// that are summed apart may cancel, so floats are summed in `wide` if that is wider.
void sink_totals(Loop& loop, Moving moving, DType wide);
/// Does behind the loop what reaches no carry, such as an output projection.
void sink_work(Loop& loop, Moving moving);

bool is_worth_moving(const Graph& body, ValueId value, Moving moving);
/// Whether the loop can afford memory for a value of `type` from every step.
bool may_stack(const Loop& loop, const TensorType& type);

/// `values` of the body at every step. They may depend on constants, sequences and `stacked`.
ops::Arrays over_steps(const Loop& loop, const std::vector<ValueId>& values,
                       const std::vector<Loop::Port>& stacked = {});

}  // namespace treadle::loops
