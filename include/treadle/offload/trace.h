#pragma once

#include <cstdint>
#include <functional>
#include <source_location>

#include "treadle/dtype.h"
#include "treadle/export.h"

/// What the kernel language calls to record a kernel. Users need none of it. Every function throws
/// unless this thread is running a kernel's lambda and the nodes are visible where it has got to.
namespace treadle::offload::trace {

using Where = std::source_location;

/// A recorded step, and equally its result.
struct Node {
  std::int32_t step = 0;
  std::uint32_t trace = 0;  ///< Which run of which lambda made it. It is 0 for no node.

  Node operator+(int later) const { return {step + later, trace}; }
};

// clang-format off
/// Operands are in parentheses. An `index` is absent for a variable.
enum class Code : std::uint8_t {
  // (operands) The scalar functions of the kernel IR.
  neg, abs, bit_not, floor, ceil, round, sqrt, exp, log, tanh, erf, sigmoid,
  expm1, log1p, sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh,
  add, sub, mul, div, rem, min, max, pow, bit_and, bit_or, bit_xor, shift_left, shift_right,
  equal, not_equal, less, less_equal, select, fma,

  cast, bitcast,
  constant, builtin, size,

  // Declarations. Each but `scalar` and `local` is followed by its length and its three sizes.
  scalar, input, region, atomic_region, shared, dynamic_shared, local,

  view,   // (region) Starts a walk over this thread's view.
  own,    // (region, index) An index of that view, which is known to be in range.
  load,   // (array, index)
  store,  // (array, index, value)
  // (array, index, value) These give the old value.
  atomic_add, atomic_min, atomic_max, atomic_and, atomic_or, atomic_xor, atomic_exchange,
  atomic_compare_exchange,  // (array, index, value, expected)

  branch,     // (condition) Opens a block.
  otherwise,  // Opens the block that follows a branch's.
  count,      // (begin, end, step) Opens a block, inside which it is the counter.
  repeat,     // Opens a block that runs until its `proceed` fails.
  proceed,    // (condition)
  close,
  break_loop, continue_loop, return_thread,

  barrier,
  subgroup_sum, subgroup_min, subgroup_max, subgroup_any, subgroup_all, subgroup_ballot,
  subgroup_shuffle,  // (value, lane)
};

/// The values that every kernel has, as steps from the first. Those that have axes take three.
enum Builtin : std::uint8_t {
  kThread = 0, kWorkgroup = 3, kThreads = 6, kWorkgroups = 9, kGlobal = 12,
  kSubgroupSize = 15, kSubgroupLane, kBuiltins
};
// clang-format on

TREADLE_API Node builtins();
TREADLE_API Node constant(DType dtype, std::uint64_t bits);
TREADLE_API Node compute(Code code, DType dtype, Node a, Node b = {}, Node c = {});
/// Records a step that errors may have to point to.
TREADLE_API Node act(Code code, DType dtype, Where where, Node a = {}, Node b = {}, Node c = {},
                     Node d = {});
TREADLE_API Node declare(Code code, DType dtype, std::int64_t count = 0, Where where = {});
[[noreturn]] TREADLE_API void refuse_number(DType dtype, double number);

/// Declares a kernel's parameters and runs its lambda on them.
using Body = std::function<void()>;
/// Runs `body` now, and returns one that records the same steps without running it.
TREADLE_API Body freeze(const Body& body);

}  // namespace treadle::offload::trace
