#pragma once

#include <span>
#include <vector>

#include "kernel/ir.h"

namespace treadle::lockstep {

/// How a workgroup's threads are dealt to vectors: in rows, each of which starts a new vector.
struct Seating {
  int lanes;
  int row_length;
  int rows;
  /// The axis along which rows lie, or `kAcross` if one row has all threads and spans several axes.
  int axis;

  static constexpr int kAcross = -1;
  int vectors_in_row() const { return (row_length + lanes - 1) / lanes; }
  int vectors() const { return rows * vectors_in_row(); }
};

/// How a value differs between the threads that compute it.
struct Variance {
  enum class Level : std::uint8_t {
    workgroup,  ///< It is the same in all.
    vector,     ///< It is the same in the lanes of a vector.
    affine,     ///< It grows by `stride` from lane to lane, and may wrap.
    lane,
  };
  Level level = Level::workgroup;
  std::int64_t stride = 0;
  /// An affine value that is so only if a test at run time says that nothing wrapped or was
  /// clamped.
  bool guarded = false;

  bool is_uniform() const { return level <= Level::vector; }
  /// Whether the first lane tells all the others.
  bool is_scalar() const { return level <= Level::affine && !guarded; }
  bool operator==(const Variance&) const = default;
};

/// What the lowering knows about an instruction.
struct Traits {
  Variance variance;
  /// An affine value that is known not to wrap between lanes.
  bool steady = false;
  /// It is cheap, so it is computed where it is needed, and only in the form that is needed there.
  bool lazy = false;
  bool used = false;
  /// The workgroup runs it as a whole: a barrier, what has one inside, or a loop that streams.
  bool waits = false;
  /// It is needed beyond its own phase: the run of instructions around it that do not wait.
  bool crosses = false;
};

struct Plan {
  /// The kernel's instructions must be numbered in the order of its text.
  Plan(const kernel::Kernel& kernel, int subgroup_width);

  const Traits& operator[](kernel::Id id) const { return traits[id]; }

  const kernel::Kernel& kernel;
  Seating seating;
  std::vector<Traits> traits;
};

/// The number after those of an instruction and of all that is inside it.
kernel::Id end_of(const kernel::Kernel& kernel, kernel::Id id);

/// Sets `variance`, `steady` and `lazy`, given `waits`.
void find_variance(Plan& plan);

}  // namespace treadle::lockstep
