#pragma once

#include <array>
#include <functional>

#include "kernel/builder.h"

namespace treadle::kernel {

/// Every thread kernel's scalar arguments start with these: the workgroups in x, y and z, each
/// below 2^31, and the bytes of dynamic workgroup memory.
inline constexpr int kLaunchScalars = 4;
inline constexpr int kDynamicBytesScalar = 3;
inline constexpr std::int64_t kMostWorkgroups = (std::int64_t{1} << 31) - 1;

/// How a launch numbers its workgroups.
enum class Grid : std::uint8_t {
  flat,   ///< On one axis, with x varying fastest. A CPU and a `Program::Step` have no other.
  solid,  ///< On three axes.
};

/// Writes a thread kernel: scalar code for one thread of a workgroup, as users write it.
/// Arithmetic, variables, branches, loops and barriers are the `Builder`'s, and `apply` of
/// tiles/maths.h gives functions their full meaning. `prepare` of lockstep/prepare.h makes the
/// result fit a target.
///
/// A barrier must be reached by all of a workgroup's threads or by none, and a subgroup operation
/// by all of a subgroup's. Nothing else lets one thread wait for another.
class ThreadBuilder : public Builder {
 public:
  ThreadBuilder(std::array<int, 3> shape, Grid grid);

  /// Says where the instructions that follow come from.
  void at(Site site) { site_ = site; }

  // These are i32.
  Value coordinate(Coordinate which);
  Value workgroup_id(int axis);
  Value workgroup_count(int axis);
  Value dynamic_bytes();

  /// Declares the next buffer argument. `kind` is `input` or `output`.
  MemoryRef next_buffer(Memory::Kind kind, DType dtype);
  /// Declares the next scalar argument, which is passed as its `Scalar::bits`.
  Value next_scalar(DType dtype);
  /// The same for an i64 in [0, 2^48), such as a length. Its range helps to prove bounds.
  Value next_size();
  MemoryRef static_array(DType dtype, std::int64_t count);
  /// All dynamic arrays start at the same address.
  MemoryRef dynamic_array(DType dtype);

  /// An offset is any integer, and must lie in the memory where the mask is on. Where it is off,
  /// the result is 0.
  Value load_at(MemoryRef memory, Value offset, Value mask);
  void store_at(MemoryRef memory, Value offset, Value mask, Value value);
  Value atomic(Atomic kind, MemoryRef memory, Value offset, Value mask, Value value,
               std::optional<Value> expected = {});

  /// A while loop. `test` is called twice, for the first test and for the others.
  void loop_while(const std::function<Value()>& test, const std::function<void()>& body);
  /// Runs `body` for `first`, `first + step` and so on while below `end`. All have one integer
  /// type, and `step` is positive.
  void loop_over(Value first, Value end, Value step, const std::function<void(Value)>& body);
  /// Runs `body`, which a thread leaves, from any depth, by `escape` with the given flag. Around a
  /// loop that is `break`, within one `continue`, and around everything `return`.
  void escapable(const std::function<void(Variable flag)>& body);
  void escape(Variable flag);

  /// The `value` of the subgroup's thread `member`, which is taken modulo the width.
  Value shuffle(Value value, Value member);
  /// Combines `value` over the subgroup, and gives all its threads the result. With `bit_or` and
  /// `bit_and` of booleans, it is a vote.
  Value subgroup_reduce(Fn fn, Value value);
  /// A u32 with a bit for each thread of the subgroup.
  Value ballot(Value condition);

  Kernel finish_threads();

 private:
  Value argument(int number);
  Value bounded_argument(int number, DType dtype, int bits);
  Instruction access_at(Op op, MemoryRef memory, Value offset, Value mask);
  bool guard_rest(Block& block, Variable flag);
  void end_early(Id loop, Variable flag, Block& block);
  void append(Block& block, const std::function<void()>& more);

  Grid grid_;
  int scalar_count_ = kLaunchScalars;
  int escapes_ = 0;
};

}  // namespace treadle::kernel
