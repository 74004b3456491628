#pragma once

#include <vector>

#include "compiler/loops/loop_kernel.h"
#include "ops/array.h"

namespace treadle::loops {

/// What picks the position on one axis of a loop's operand or result.
struct Role {
  enum class Kind : std::uint8_t {
    unrolled,  ///< Each position is a scalar of its own.
    lane,      ///< The position on the lane axis `number`.
    step,      ///< The step, counted from the end in a reverse loop.
    chunk,     ///< The chunk.
    within,    ///< How many steps of the chunk have run.
    passed,    ///< The step divided by `number`. The last step that writes there counts.
  };
  Kind kind = Kind::unrolled;
  std::int64_t number = 0;

  bool operator==(const Role&) const = default;
};

/// A loop whose body is scalar code, which runs for each point of a space of independent lanes.
/// It is one kernel, with the state in registers.
struct LaneLoop : LoopKernel {
  static constexpr ValueId kNone = -1;

  /// An operand or a result. An operand's scalars are inputs of the body. A result's are stored at
  /// each step if it is a stream, and otherwise computed from the state after the last one.
  struct Port {
    TensorType type;
    std::vector<Role> roles;
    std::vector<ValueId> scalars;  ///< In row-major order of the unrolled axes. Some may be none.
    ValueId source = kNone;        ///< The operand in the graph around, until the loop is added.

    /// An operand that the body reads at computed positions, through one input, has no roles.
    bool is_table() const { return std::ssize(roles) < type.rank(); }
    bool is_stream() const {
      return has({Role::Kind::step}) || has({Role::Kind::within}) || has_kind(Role::Kind::passed);
    }
    bool has(const Role& role) const;
    bool has_kind(Role::Kind kind) const;
    /// The shape with size 1 on all axes that are not unrolled.
    Shape unrolled() const;
  };

  struct State {
    ValueId now;    ///< An input of the body.
    ValueId first;  ///< It depends on no state and no stream.
    ValueId next;
  };

  /// Adds an operand, and gives its scalars.
  ops::Arrays read(const ops::Array& operand, std::vector<Role> roles);
  /// Adds a result, whose unrolled axes have the `sizes`, and gives its number.
  int write(std::vector<Role> roles, const Shape& sizes, std::vector<ValueId> scalars);
  ops::Array scalar(ValueId value) { return {body, value}; }

  Dim chunks() const { return chunk == 0 ? Dim(1) : ceil_div(length, chunk); }
  /// For each value of the body, whether `roots` need it, at this step or a later one.
  std::vector<bool> find_needed(std::vector<ValueId> roots) const;
  /// For each value of the body, whether it changes from step to step.
  std::vector<bool> find_stepped() const;
  /// For each value of the body that is a multiply-add, the number of the operand that is its
  /// product, and otherwise none. They lie between a state and a next one, and no other step on
  /// that way reads their products, so every form of a loop steps with the same roundings.
  std::vector<int> find_contractions() const;
  /// Shrinks to 1 the lane axes along which `values` cannot differ, and gives the others.
  std::vector<Role> keep_lanes_of(const std::vector<ValueId>& values);
  /// Drops the states and operands that no result needs.
  void prune();
  /// Adds the loop to the graph that holds its operands, and gives its results.
  ops::Arrays add_to(Graph& graph) const;

  std::vector<EmittedKernel> emit(const Emission& emission, int group,
                                  DType index_type) const override;

  Graph body;
  Shape lanes;
  Dim length;
  bool reverse = false;
  /// If set, the steps are cut into chunks of this many, which each start anew and run at once. A
  /// result that has no axis for them is the last chunk's.
  std::int64_t chunk = 0;
  /// If set, a boolean. Where it is false, the loop need not run and its results mean nothing.
  ValueId wanted = kNone;
  std::vector<Port> operands;
  std::vector<State> states;
  std::vector<Port> results;
};

/// a * b + c, rounded once if they are floats.
ops::Array multiply_add(const ops::Array& a, const ops::Array& b, const ops::Array& c);

/// What one step takes in one lane.
struct Effort {
  explicit Effort(const LaneLoop& loop);

  double operations = 0;
  double chain = 0;  ///< The operations that lie one after another between a state and a next one.
  double streams = 0;  ///< The scalars that are loaded or stored.
  double bytes_read = 0;
  double bytes_written = 0;
};

}  // namespace treadle::loops
