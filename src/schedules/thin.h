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

/// An item is some results that need the same few sums, in each of the rows.
struct ThinProducts {
  /// A row whose results a thread writes, unless it lies past the end and repeats the last.
  struct Row {
    Dim number;
    Value exists;
  };

  Dim rows;
  /// Whether all rows need the very same sums, as the pixels of an image whose channels are gated.
  /// There may then be many, and all threads write results.
  bool spreads;
  Dim items;
  std::int64_t steps;       ///< Of the longest sum.
  std::int64_t step_bytes;  ///< The weights that an item reads in a step.
  int threads;              ///< For a workgroup, if the target allows.
  /// Gives the sums of any item in `rows`. This thread may have to write `item`.
  std::function<std::vector<ThinSum>(std::span<const Row> rows, const Dim& item)> ask;
  std::function<void(std::span<const Value> sums)> write;
};

void schedule(const Context& context, const ThinProducts& products);

}  // namespace treadle::kernel
