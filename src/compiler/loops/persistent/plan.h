#pragma once

#include "compiler/loops/persistent/writer.h"

namespace treadle::loops::persistent {

/// How a cell is spread over a device. A team of `parts` cores takes `rows` rows through all steps,
/// and each of its cores has a stretch of the units.
struct Plan {
  int parts = 1;
  int rows = 1;
  /// The units, with idle ones added. It is also how far apart the pieces on a board lie.
  std::int64_t units = 1;
  /// A board's depth is padded to a multiple of this.
  int depth_step = 4;
  double microseconds = 0;  ///< For a step.

  /// On a CPU, the block of sums in registers.
  int tile_rows = 1;
  int vectors = 1;
  int lanes = 1;

  /// On a GPU: the threads that share each sum, and the weights that each keeps in registers.
  int shares = 1;
  int resident = 0;
  bool clustered = false;  ///< Whether the parts are those of one workgroup.
  int teams = 0;  ///< If they are several workgroups: the teams that the device holds at once.

  std::int64_t depth(const Cell::Board& board) const {
    return round_up(board.depth(units), depth_step).value();
  }
};

/// What a plan is chosen for.
struct Demand {
  const Cell& cell;
  std::int64_t rows;
  int weight_bytes;
};

/// The packed weights of a board are [matrix][block of units][depth][sum][unit].
std::optional<Plan> plan_vectors(const Demand& demand, const Target& target);
std::vector<EmittedKernel> emit_vectors(Writer& writer, const Plan& plan);

/// Here they are [matrix][step of the depth][sum][unit][depth].
std::optional<Plan> plan_threads(const Demand& demand, const Target& target);
std::vector<EmittedKernel> emit_threads(Writer& writer, const Plan& plan);

}  // namespace treadle::loops::persistent
