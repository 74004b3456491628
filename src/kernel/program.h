#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/dim.h"
#include "base/literal.h"
#include "kernel/ir.h"

namespace treadle {

struct LibraryCall;

/// Kernels, and the order in which to launch them on which buffers. It is what the compiler makes
/// and the runtime runs. Sizes are symbolic, so scratch offsets are planned when sizes are known.
struct Program {
  enum class Pool : std::uint8_t {
    input,    ///< The caller's, row-major.
    output,   ///< The caller's, row-major.
    weight,   ///< Filled once, as `weights` says.
    scratch,  ///< In the arena, alive from the first step that names it to the last.
    /// Two i64 that the host can read and that start as 0. A kernel that finds the fault in
    /// `checks` writes 1 and the offending value, and goes on safely.
    status,
  };

  struct Buffer {
    Pool pool;
    int number = 0;  ///< Which input, output, weight or check.
    DType dtype = DType::f32;
    Shape shape;
    std::string
        name;  ///< The model's value that it holds. It may be empty, and need not be unique.

    Dim bytes() const { return product(shape) * byte_width(dtype); }
  };

  struct Step {
    int kernel = 0;
    Dim workgroups;
    std::vector<int> buffers;  ///< The kernel's buffer arguments.
    std::vector<Dim> scalars;  ///< Its scalar arguments.

    std::string label;                 ///< What it does, such as "dot+add+max".
    std::vector<std::string> origins;  ///< The model's values that it computes.
    Dim flops;                         ///< Its arithmetic, counting a multiply-add as 2.
    Dim bytes;                         ///< The least memory that it must move.
    DType arithmetic = DType::f32;     ///< The type of the factors that `flops` counts.

    /// If set, a vendor library does the step, with the buffers and scalars. `kernel` is then -1.
    std::shared_ptr<const LibraryCall> library;
  };

  /// Data derived from constants alone.
  struct Weight {
    /// Weights with equal keys have equal content, in all programs of one process and device.
    std::string key;
    std::vector<Literal> sources;
    /// Takes the sources as inputs and has the weight as its only output. It has no symbols or
    /// weights of its own. If it is null, the weight is the only source, byte for byte.
    std::shared_ptr<const Program> recipe;
  };

  /// An index that must lie in [-size, size).
  struct Check {
    std::string origin;
    int axis = 0;
    Dim size;
    /// If there are any, it stands instead for these checked accesses of a user's kernel, which
    /// writes what `describe_fault` reads.
    std::vector<std::string> sites;
  };

  std::vector<kernel::Kernel> kernels;  ///< No two are equal.
  /// Every input, output, weight and check has exactly one.
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Weight> weights;  ///< In order of first use.
  std::vector<Check> checks;
};

}  // namespace treadle
