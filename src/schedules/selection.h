#pragma once

#include "schedules/sort.h"

namespace treadle::kernel {

/// Finds the `count` least keys of each row, in order, on a CPU. A heap holds the least so far, and
/// whole vectors of keys are compared with its greatest, which soon turns nearly all away.
struct Selection {
  Dim rows;
  Dim length;
  Dim count;
  DType key;       ///< u32 or u64.
  bool positions;  ///< As for a `SortingNetwork`.
};

/// Whether a selection is faster than sorting the whole row.
bool pays_to_select(const Target& target, Guards& guards, const Dim& length, const Dim& count);

/// It has no use for `spill`, and gives `put` only the last word.
void schedule(const Context& context, const Selection& selection,
              const SortingNetwork::Hooks& hooks);

}  // namespace treadle::kernel
