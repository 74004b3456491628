#pragma once

#include <span>

#include "api/programs.h"
#include "treadle/compiled_file.h"

namespace treadle {

/// Has `programs` compile all that a compiled file needs to serve the workloads. For those that it
/// would run in stages, it gives inputs to rehearse instead.
std::vector<std::vector<Tensor>> compile_workloads(Programs& programs, const Signature& signature,
                                                   std::span<const Workload> workloads);

/// Other inputs, which tend to select nothing and to take the other branches: with the floats and
/// booleans all 0, and with each negated. Integers stay, as they may be sizes or indices.
std::vector<std::vector<Tensor>> variations_of(const std::vector<Tensor>& inputs);

/// Does the runs of `Shipped::rehearsals`, which leaves their stages in `programs`.
void rehearse(const Setup& setup, const std::shared_ptr<Programs>& programs);

}  // namespace treadle
