#pragma once

#include "device/target.h"
#include "graph/graph.h"
#include "kernel/program.h"

namespace treadle {

struct CompileOptions {
  /// With f16 or bf16, the factors of f32 matrix products and the activations between them are
  /// stored in that type. Inputs, outputs, sums and element-wise arithmetic stay in f32,
  /// though a GPU may then get erf and sigmoid wrong by 1e-6.
  DType precision = DType::f32;
  /// Off, every primitive that computes something is a kernel of its own.
  bool fuse = true;
  /// The inputs that the program may overwrite, and leave its outputs in.
  std::vector<int> donated = {};
  /// Whether a vendor's library does the products at which it is faster.
  bool libraries = true;
};

/// Compiles `graph` for `target`. The program serves the sizes for which the graph's guards hold
/// afterwards, since compiling may add some.
Program compile(const Graph& graph, const Target& target, const CompileOptions& options = {});

}  // namespace treadle
