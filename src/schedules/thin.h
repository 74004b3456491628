#pragma once

#include <functional>
#include <span>
#include <vector>

#include "schedules/context.h"

/// Products of a few rows on a GPU, whose time goes into reading weights. Their code has no loop
/// unless the depth is very great, so each thread asks for all its weights at once, and can do so
/// before the kernel that makes the rows has ended.
namespace treadle::kernel {

/// The rows that a thread multiplies by the weights that it has read.
inline constexpr int kThinRows = 4;
/// With more rows, matrix units are faster at plain weights, and at blocks of integers.
inline constexpr int kMostThinFloatRows = 2;
inline constexpr int kMostThinBlockRows = 12;

/// One element of a product, as a sum over stretches of the depth.
struct ThinSum {
  Dim steps;
  std::function<Value(const Dim& item, const Dim& step)> term;
};

/// An item is some results that need the same few sums. Items of other bands have other rows.
struct ThinProducts {
  Dim bands;
  Dim items;                ///< In a band.
  std::int64_t steps;       ///< Of the longest sum.
  std::int64_t step_bytes;  ///< The weights that an item reads in a step.
  int threads;              ///< For a workgroup, if the target allows.
  /// Gives the sums of any item of the band. This thread may have to write `item`.
  std::function<std::vector<ThinSum>(const Dim& band, const Dim& item)> ask;
  std::function<void(std::span<const Value> sums)> write;
};

void schedule(const Context& context, const ThinProducts& products);

}  // namespace treadle::kernel
