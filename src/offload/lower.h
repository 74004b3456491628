#pragma once

#include <string>
#include <vector>

#include "device/target.h"
#include "kernel/thread_builder.h"
#include "offload/tape.h"
#include "treadle/offload/launch.h"

namespace treadle::offload {

/// A tape as a thread kernel of the IR.
///
/// Its buffers are a status and then the parameters' arrays. Its scalars are those of
/// `append_numbers` and then a first site. A thread that meets an index out of range goes on
/// without the access, and at its end writes what `describe_fault` reads to the status, with its
/// place in `sites` added to the first site.
struct Lowered {
  kernel::Kernel kernel;
  /// The arrays and lines of the accesses that are checked.
  std::vector<std::string> sites;
};

enum class Purpose : std::uint8_t {
  launch,  ///< Prepared for the target, on a grid of three axes if it has one.
  step,    ///< Prepared for the target, on a flat grid.
  check,   ///< For the checking mode, which tests the bounds of memory itself.
};

/// `safe` is what `prove_bounds` gave. Those accesses go unchecked.
Lowered lower(const Tape& tape, Grid threads, const Target& target, Purpose purpose,
              const std::vector<bool>& safe);

}  // namespace treadle::offload
