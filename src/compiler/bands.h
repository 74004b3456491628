#pragma once

#include <algorithm>

#include "compiler/lower.h"
#include "compiler/portion.h"

/// A CPU runs a chain of groups, each of which is all that reads the one before, as one kernel if
/// what passes between them would not stay in cache. A workgroup takes a band of the last group's
/// space through all of them, and keeps the values in between in its own memory.
///
/// No pattern is matched: the indices at which a group reads tell which band it needs. So this
/// serves the three steps of Winograd's method, a depthwise convolution between two products, and a
/// product with the element-wise work before it or the pooling after it.
namespace treadle {

/// The part of an axis that a band has. Its origin is `scale` times that of the band in the next
/// group, plus `shift`, and moved as far as it takes to lie within the axis.
struct Cut {
  int axis;
  std::int64_t extent;
  std::int64_t scale = 1;
  std::int64_t shift = 0;
  int stored_axis = 0;  ///< The same axis in the group's result.
};

struct BandStage {
  int group;
  Shape space;
  /// All stages have equally many. In the last, each band's origin is `scale` times its number.
  std::vector<Cut> cuts;
};

using Bands = std::vector<BandStage>;

/// Whether two bands store some of the same results. They must then compute the same bits, so their
/// products cannot pair terms, where those depend on the other rows of a register block.
inline bool overlap(const Bands& stages) {
  const BandStage& last = stages.back();
  return std::ranges::any_of(
      last.cuts, [&](const Cut& cut) { return last.space[cut.axis] % cut.extent != 0; });
}

/// The chains that gain, by their first group.
std::map<int, Bands> find_bands(const Emission& emission, const Aliases& aliases);

EmittedKernel emit_bands(const Emission& emission, const Bands& bands);

}  // namespace treadle
