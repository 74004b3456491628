#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernel/ir.h"

/// The checking mode: runs a thread kernel one thread at a time, and watches all that it does. It
/// shares no code with the lowerings, and is their oracle.
namespace treadle::checker {

struct Buffer {
  std::string name;  ///< For messages, such as "argument 2".
  std::span<std::byte> bytes;
};

/// A launch of a kernel as `ThreadBuilder` wrote it, for a flat grid.
struct Arguments {
  std::vector<Buffer> buffers;
  /// All of them, from the workgroup counts on.
  std::vector<std::int64_t> scalars;
};

struct Fault {
  enum class Kind : std::uint8_t {
    race,
    unwritten,  ///< A read of workgroup memory that nothing has written.
    out_of_bounds,
    divergence,  ///< A barrier or subgroup operation that some threads miss.
    subgroup_width,
  };
  Kind kind;
  kernel::Site site;
  std::string message;  ///< It starts with the site's file and line.
};

/// Runs the kernel on the buffers with subgroups of `width`, up to its first fault.
std::optional<Fault> interpret(const kernel::Kernel& kernel, const Arguments& arguments, int width);

/// Does the same, and finds too if the results would differ at another width.
std::optional<Fault> check(const kernel::Kernel& kernel, const Arguments& arguments, int width);

}  // namespace treadle::checker
