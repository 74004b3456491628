#pragma once

#include <memory>
#include <vector>

#include "base/exchange.h"
#include "ops/array.h"

namespace treadle::ops {

struct Ranks {
  int own = 0;
  int count = 1;
};

/// One exchange of all the `operands`, of which there is one at least. Only `all_reduce` may have
/// another function than `add`.
///
/// Transforms see all ranks as one function, from the operands of all to the results of all. So
/// each exchange has a true transpose, and a gradient is that of the sum of the ranks' values.
Arrays exchange(const Exchange& what, const Ranks& ranks, const Arrays& operands);

/// The same object for equal exchanges, so that graphs which hold it compare equal.
std::shared_ptr<const HostFunction> function_of(const Exchange& what);

/// For each value, the last node that it must wait for, apart from those that only move elements or
/// map them. An exchange waits for its operands and for the effects before it.
std::vector<ValueId> find_last_awaited(const Graph& graph);

}  // namespace treadle::ops
