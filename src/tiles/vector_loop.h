#pragma once

#include <functional>

#include "kernel/builder.h"

namespace treadle::kernel {

/// Visits positions 0 to `count` - 1, `lanes` at a time. Only the last visit can be masked.
inline void vector_loop(Builder& builder, const Dim& count, int lanes,
                        const std::function<void(const Dim& position, Value mask)>& visit) {
  const Dim lane = builder.lane(lanes);
  const Dim whole = count / lanes;
  builder.loop(whole, [&](const Dim& step) { visit(step * lanes + lane, builder.always()); });
  builder.branch(builder.less(whole * lanes, count), [&] {
    const Dim position = whole * lanes + lane;
    visit(position, builder.less(position, count));
  });
}

}  // namespace treadle::kernel
