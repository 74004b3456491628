#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/dtype.h"

namespace treadle {

/// How a model runs for one set of sizes: its kernel launches and the layout of its arena.
struct Plan {
  /// A value in the arena. Those that fusion keeps in registers are not there, nor are inputs,
  /// outputs and weights.
  struct Value {
    std::string name;  ///< The model's name for it. It may be empty, and need not be unique.
    DType dtype = DType::f32;
    std::vector<std::int64_t> shape;  ///< As it is stored, which may not be the model's order.
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    int first_step = 0;  ///< It is alive from this step to `last_step`, both included.
    int last_step = 0;
  };

  /// The launch of one fused kernel, or else a loop, a branch or a host operation.
  struct Step {
    std::string label;                 ///< What it does, such as "dot+add+max".
    std::vector<std::string> origins;  ///< The model's values that it computes.
    /// Its place in `sources`, or -1 if a vendor library does it. Steps share equal kernels.
    int kernel = 0;
    std::int64_t workgroups = 0;
    std::int64_t flops = 0;         ///< Its arithmetic, counting a multiply-add as 2.
    std::int64_t bytes = 0;         ///< The least memory that it must move.
    DType arithmetic = DType::f32;  ///< The type of the factors that `flops` counts.
    double seconds = 0;             ///< Only `Session::profile` sets it.

    int depth = 0;  ///< The loops and branches around it. Each is a step before those inside it.
    /// For a loop, a branch or a host operation: how it runs, and why.
    std::string form;
    std::string reason;
    /// For a host operation: the bytes of each transfer from the device, and of each to it.
    std::vector<std::int64_t> downloads;
    std::vector<std::int64_t> uploads;
  };

  /// Work for which tuning found a faster candidate than the default.
  struct Choice {
    std::string work;
    std::string chosen;
    std::string replaced;
    double gain = 1;  ///< The time of its steps by default, divided by their time now.
  };

  std::vector<Value> values;
  std::vector<Step> steps;
  std::vector<std::string> sources;  ///< LLVM IR or CUDA C.
  std::int64_t arena_bytes = 0;
  /// The most bytes alive at once, with each value aligned as in the arena.
  std::int64_t most_alive_bytes = 0;
  std::int64_t weight_bytes = 0;
  std::vector<Choice> choices = {};
};

}  // namespace treadle
