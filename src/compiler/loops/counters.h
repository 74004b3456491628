#pragma once

#include "compiler/loops/loop.h"

/// Makes a plain scan of a loop that counts, and indexes arrays by its counter.
namespace treadle::loops {

/// Turns integer carries that grow evenly into sequences.
void replace_counters(Loop& loop);

/// Turns `x[i]` into a sequence, and an array that is filled by `y[i] = ...` into an output. What
/// the loop reads back from that array a few steps later is carried.
void replace_counted_accesses(Loop& loop);

}  // namespace treadle::loops
