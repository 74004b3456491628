#pragma once

#include <map>

#include "compiler/loops/loop.h"

/// Moves element-wise work on sequences into a loop's body, so that their elements never reach
/// memory.
namespace treadle::loops {

/// Takes in the producers that spread something over steps or lanes.
void absorb_producers(Loop& loop);

/// The nodes that a kernel would compute to read `value`, short of memory.
std::vector<ValueId> producers_of(const Graph& graph, ValueId value);

/// The graph that is being rewritten, at one of its scans.
struct Neighbourhood {
  const Graph& graph;
  const std::vector<std::vector<ValueId>>& users;
  const std::vector<bool>& is_output;
  const std::vector<ValueId>& renamed;  ///< What each value has become so far, or -1.
  ValueId scan;
};

/// A value of that graph which the loop gives.
struct Given {
  int slot;
  int step_axis = 0;  ///< Where the first axis of the slot's array belongs.
};

/// Takes in the consumers of the outputs, unless more would then be stored. Sums over the steps
/// are kept in `wide`. Gives what stands for the scan's results and for those consumers.
std::map<ValueId, Given> absorb_consumers(Loop& loop, const Neighbourhood& around, DType wide);

}  // namespace treadle::loops
