#pragma once

#include "tiles/thread_boxes.h"
#include "tiles/thread_sums.h"

namespace treadle::kernel {

/// How a factor reaches its slabs: as boxes if it has any, and else by the feed's own threads.
struct Supply {
  const Feed& feed;
  std::optional<Boxes> boxes = {};
};

/// The main loop of a product: adds `steps` slabs from depth `first` on to `sum`.
void stream(const Seat& seat, const Supply& left, const Supply& right, const Dim& first,
            const Dim& steps, RegisterTile& sum);

}  // namespace treadle::kernel
