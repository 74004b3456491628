#pragma once

#include <string>

#include "compiler/loops/lane_loop.h"

namespace treadle::loops {

/// States whose next values are an affine function of themselves, given those of earlier stages.
struct Stage {
  std::vector<int> states;
  /// `reaches[i][j]`: whether state `i` of the stage can depend on what state `j` was, any number
  /// of steps before.
  std::vector<std::vector<bool>> reaches;
  /// States that never meet share a colour, and so a column of the transition matrix.
  std::vector<int> colours;
  bool varies = false;  ///< Whether that matrix changes from step to step.
  /// If it does not, and there are few: the values of which all that is added to the state is a
  /// fixed linear function. A chunk's offset is then a weighted sum of those.
  std::vector<ValueId> inputs;

  int size() const { return static_cast<int>(states.size()); }
  bool has_row(int row) const;
  bool has_rows() const;
  int colour_count() const;
};

/// A result whose states only gather terms by `fn`, so that each chunk can gather its own.
struct Tally {
  int result;
  Fn fn;
};

struct Affine {
  std::vector<Stage> stages;
  std::vector<Tally> tallies;
  std::string obstacle;  ///< If set, the loop is not affine, and this is why.
};

Affine find_affine(const LaneLoop& loop);

/// Adds to the body what the stage's next values would be if its states were `given`, which may be
/// of a wider type. With `linear`, terms without a state are left out, and none stands for zero.
/// After the states, `given` may go on with the stage's inputs.
std::vector<std::optional<ops::Array>> apply_stage(
    LaneLoop& loop, const Stage& stage, const std::vector<std::optional<ops::Array>>& given,
    DType dtype, bool linear);

}  // namespace treadle::loops
