#pragma once

#include <algorithm>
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

/// What a transcendental function counts for in the instructions of an epilogue.
inline constexpr int kLongChain = 10;

/// Runs independent steps, each of so many `registers` and about so many `instructions` for each.
/// Where those make long chains, several steps take turns.
inline void epilogue_loop(Builder& builder, const Dim& count, int registers, int instructions,
                          const std::function<void(const Dim& step)>& visit) {
  constexpr int kRegistersInFlight = 4;  // More would be spilled.
  const int together = instructions < kLongChain ? 1 : std::max(kRegistersInFlight / registers, 1);
  const Dim whole = count / together;
  builder.loop(whole, [&](const Dim& round) {
    builder.in_turns(together, [&](int i) { visit(round * together + i); });
  });
  builder.loop(count % together, [&](const Dim& i) { visit(whole * together + i); });
}

}  // namespace treadle::kernel
