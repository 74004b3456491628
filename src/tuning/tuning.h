#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/compile.h"
#include "device/device.h"
#include "treadle/plan.h"
#include "treadle/progress.h"

/// Chooses among the compiler's candidates (see device/choices.h) by timing them.
namespace treadle {

/// Where measurement overrules the cost models, for one program.
using Tuning = std::vector<Plan::Choice>;

/// A program to tune. The device must run what is compiled for the target.
struct TuningJob {
  const Graph& graph;
  const Target& target;
  const CompileOptions& options;
  std::shared_ptr<Device> device;
  Progress progress = {};         ///< With none, a terminal shows it.
  std::int64_t memory_limit = 0;  ///< Candidates that need more are passed over.
};

/// Takes the choices from the disk cache, or else finds them and leaves them there. It runs no
/// function or kernel of the user's, and adds no guard to the graph.
Tuning tune(const TuningJob& job);

Program compile(const Graph& graph, Target target, const CompileOptions& options,
                const Tuning& tuning);

/// A digest of the graph's structure and sizes. Weights do not count, since no speed depends on
/// them.
std::string structure_of(const Graph& graph);

std::string to_text(const Tuning& tuning);
/// Throws `ErrorKind::model`.
Tuning parse_tuning(std::string_view text);

}  // namespace treadle
