#pragma once

#include "schedules/fourier_passes.h"

namespace treadle::kernel::stockham {

/// The largest radix that a CPU's code spells out. A greater one is a prime, and gets loops.
inline constexpr int kLargestSpelled = 16;

/// How a CPU lays its vectors.
struct VectorPlan {
  /// The lines in a vector. With 1, vectors run along a line.
  int width;
  std::vector<Pass> passes;
};

/// Chooses the width and the order of the passes that leave the fewest lanes idle.
VectorPlan plan_vectors(const Context& context, const Fourier& fourier);

/// The widest vector that `count` elements fill. The last one overlaps the one before it, since
/// masked stores are slow.
int lanes_for(std::int64_t count, int native);

/// The butterflies of a pass that differ in k. The transform of real samples is its own mirror
/// image, conjugated, and so is each transform on the way.
inline std::int64_t needed(const Fourier& fourier, const Pass& pass) {
  return fourier.samples == Fourier::Samples::real ? pass.done / 2 + 1 : pass.done;
}

}  // namespace treadle::kernel::stockham
