#pragma once

#include <span>
#include <vector>

#include "offload/tape.h"
#include "treadle/offload/launch.h"

namespace treadle::offload {

/// Appends a launch's numbers: the workgroups, the dynamic bytes, and each argument's bits, or else
/// its length and any sizes. `lengths` has one for each argument. Floats are 0 unless `floats`.
template <class List>
void append_numbers(List& list, const LaunchOptions& options,
                    std::span<const trace::Argument> arguments, const auto& lengths, bool floats) {
  const Grid& count = options.workgroups;
  list.insert(list.end(), {count.x, count.y, count.z, options.shared_bytes});
  auto length = lengths.begin();
  for (const trace::Argument& argument : arguments) {
    const bool counts = floats || !is_float(argument.dtype);
    const auto bits = static_cast<std::int64_t>(counts ? argument.bits : 0);
    list.push_back(argument.is_scalar ? bits : *length);
    if (argument.partition) {
      const Grid& sizes = argument.partition->sizes;
      list.insert(list.end(), {sizes.x, sizes.y, sizes.z});
    }
    ++length;
  }
}

/// By step: whether it is an access that is in range in this very launch.
///
/// The IR's range analysis must hold for every launch, so it cannot show that `y * width + x` lies
/// in an image. With the launch's own numbers, plain intervals can, in about a microsecond.
std::vector<bool> prove_bounds(const Tape& tape, Grid threads,
                               std::span<const std::int64_t> numbers);

}  // namespace treadle::offload
