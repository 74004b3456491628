#pragma once

#include <functional>
#include <optional>

#include "schedules/context.h"

namespace treadle::kernel {

/// A reduction of each channel's windows, as in a depthwise convolution or a pooling.
struct Stencil {
  /// The results, in memory order: rows and whatever else, then columns, then channels.
  Shape space;
  /// The terms of each. The last axis is the one that slides along the columns.
  Shape window;
  Scalar identity;
  /// If set, the terms are the image's own elements, which it combines.
  std::optional<Fn> pools;
  /// The column of the image at a column of results and a place on that axis, unless it is padding.
  std::function<std::optional<std::int64_t>(std::int64_t column, std::int64_t tap)> source;
  /// Whether a term is no padding along the other axes.
  std::function<Value(const Index& point, const Index& tap)> is_inside;
  /// Combines a term that is no padding with a partial result.
  std::function<Value(const Index& point, const Index& tap, Value partial)> gather;
  std::function<void(const Index& point, Value mask, Value result)> write;
  int epilogue = 0;  ///< About how many instructions that spends on each result.
};

/// Schedules it for a CPU, unless its sizes do not suit. Then nothing is written.
bool schedule_if_suited(const Context& context, const Stencil& stencil);

}  // namespace treadle::kernel
