#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/dtype.h"

namespace treadle {

/// How a model runs for one set of sizes: its kernel launches and the layout of its arena.
struct Plan {
  /// A value in memory. Those that fusion keeps in registers are not listed.
  struct Value {
    /// A predicate is the number that the host reads for a loop or a branch.
    enum class Place : std::uint8_t { arena, input, output, weight, predicate };

    std::string name;  ///< The model's name for it. It may be empty, and need not be unique.
    DType dtype = DType::f32;
    std::vector<std::int64_t> shape;  ///< As it is stored, which may not be the model's order.
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    int first_step = 0;  ///< It is alive from this step to `last_step`, both included.
    int last_step = 0;
    Place place = Place::arena;     ///< Only the arena has offsets.
    std::vector<int> readers = {};  ///< The steps that only read it.
    std::vector<int> writers = {};  ///< Those that write it, and may read it.
  };

  /// The launch of one fused kernel, or else a loop, a branch or a host operation.
  struct Step {
    enum class Kind : std::uint8_t { kernel, library, host, loop, branch, stage };

    std::string label;                 ///< What it does, such as "dot+add+max".
    std::vector<std::string> origins;  ///< The model's values that it computes.
    /// Its place in `sources`, or -1 if a vendor library does it. Steps share equal kernels.
    int kernel = 0;
    std::int64_t workgroups = 0;
    std::int64_t flops = 0;         ///< Its arithmetic, counting a multiply-add as 2.
    std::int64_t bytes = 0;         ///< The least memory that it must move.
    DType arithmetic = DType::f32;  ///< The type of the factors that `flops` counts.
    double seconds = 0;             ///< In a profile: its time in one run, over all its `launches`.

    int depth = 0;  ///< The loops and branches around it. Each is a step before those inside it.
    /// For a loop, a branch or a host operation: how it runs, and why.
    std::string form;
    std::string reason;
    /// For a host operation: the bytes of each transfer from the device, and of each to it.
    std::vector<std::int64_t> downloads;
    std::vector<std::int64_t> uploads;

    Kind kind = Kind::kernel;
    /// In a profile: how often one run came to it. `flops` and `bytes` are those of one launch.
    std::int64_t launches = 0;
    /// Where the step around it has several bodies, as a branch has: which of them it is in.
    int arm = 0;
  };

  /// A node of the model, and what became of it.
  struct Node {
    enum class Fate : std::uint8_t {
      computed,  ///< Its steps compute it.
      merged,    ///< It left no work of its own. Its steps give or use its result.
      constant,  ///< It follows from weights or sizes, and was computed once. Its steps use it.
      unused,    ///< No output needs it.
    };

    std::string name;  ///< It may be empty.
    std::string type;  ///< Its operator, such as "Conv".
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    Fate fate = Fate::unused;
    std::vector<int> steps = {};
  };

  /// Work for which tuning found a faster candidate than the default.
  struct Choice {
    std::string work;
    std::string chosen;
    std::string replaced;
    double gain = 1;  ///< The time of its steps by default, divided by their time now.
  };

  std::vector<Value> values;  ///< Those in the arena.
  std::vector<Step> steps;
  std::vector<std::string> sources;  ///< LLVM IR or CUDA C.
  std::int64_t arena_bytes = 0;
  /// The most bytes alive at once, with each value aligned as in the arena.
  std::int64_t most_alive_bytes = 0;
  std::int64_t weight_bytes = 0;
  std::vector<Choice> choices = {};

  std::vector<Value> outside = {};  ///< The values that are not in the arena.
  std::vector<Node> nodes = {};     ///< Only a session's plan has them.
  std::string device = {};          ///< Its full name, such as "cuda:0".
  int runs = 0;                     ///< In a profile: of how many runs the times are medians.
};

}  // namespace treadle
