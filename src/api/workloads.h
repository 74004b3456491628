#pragma once

#include <span>

#include "api/programs.h"
#include "treadle/compiled_file.h"

namespace treadle {

/// Has `programs` compile all that a compiled file needs to serve the workloads. For those that it
/// would run in stages, it gives inputs to rehearse instead.
std::vector<std::vector<Tensor>> compile_workloads(Programs& programs, const Signature& signature,
                                                   std::span<const Workload> workloads);

/// Does the runs of `Shipped::rehearsals`, which leaves their stages in `programs`.
void rehearse(const Setup& setup, const std::shared_ptr<Programs>& programs);

}  // namespace treadle
