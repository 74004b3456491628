#pragma once

#include "compiler/passes.h"
#include "kernel/program.h"

/// Lets exchanges between ranks run beside kernels. Their order never changes, so ranks keep in
/// step even if their programs are compiled differently.
namespace treadle {

/// Moves each exchange up to where its operands are ready.
Graph hasten_exchanges(const Graph& graph, const PassContext& context);

/// Gives each exchange a step that waits for it, as late as possible. A result takes the memory of
/// an operand that nothing reads any more.
void place_waits(Program& program);

}  // namespace treadle
