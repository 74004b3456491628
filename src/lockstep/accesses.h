#pragma once

#include "lockstep/forms.h"
#include "lockstep/tallies.h"

namespace treadle::lockstep {

/// Does a load, store or atomic update for the lanes of `mask`, of which at least one is on.
void lower_access(Forms& forms, const Tallies& tallies, Id id, Value mask);

/// Does a shuffle of either kind.
void lower_shuffle(Forms& forms, Id id);

}  // namespace treadle::lockstep
