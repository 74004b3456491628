#pragma once

#include "kernel/program.h"

namespace treadle {

/// Has every other step take its workgroups from the last to the first. Where tensors outgrow the
/// cache, a step then starts on what the one before has just written, which is still there.
void alternate_directions(Program& program);

}  // namespace treadle
