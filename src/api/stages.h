#pragma once

#include <map>
#include <memory>
#include <vector>

#include "api/stage.h"
#include "runtime/script.h"
#include "treadle/plan.h"

namespace treadle {

/// Where a stage starts.
using Position = std::pair<const onnx::Outline*, int>;

/// How a run passed one position.
struct Visit {
  std::shared_ptr<const Stage> stage;
  Bindings sizes;
  StepTimes times = {};  ///< In a profile, by step.
};
using Visits = std::map<Position, Visit>;

/// The programs of a model whose shapes depend on its data, for one list of outputs. Any thread may
/// call it, and a run that has its stages never waits for one that is compiling.
class Stages {
 public:
  Stages(const StageBuilder& build, std::vector<std::string> outputs);

  const onnx::Outline& main() const { return main_; }

  /// The stage for these values, compiled if there is none. `sizes` gets its symbols.
  std::shared_ptr<const Stage> get(Position position, Slots& slots, Bindings& sizes);
  /// Compiles the first stage for inputs that have no elements, unless it must read some.
  void prepare(std::vector<Held> inputs);
  /// Tells of sizes that were new to a worker.
  void note(Position position, Visit visit);

  /// The stages that a run passed, one after another.
  Plan describe(const Visits& visits) const;
  /// The same for the latest that were noted.
  Plan describe();

 private:
  using List = std::vector<std::shared_ptr<const Stage>>;

  std::shared_ptr<const List> list(Position position);
  std::shared_ptr<const Stage> find(Position position, Slots& slots, Bindings& sizes);

  const StageBuilder build_;
  Device& device_;
  const onnx::Outline main_;

  Turn compiling_;
  std::map<Position, StageCompiler> compilers_;

  Mutex mutex_;  ///< Guards what follows. It is taken after `compiling_`.
  std::map<Position, std::shared_ptr<const List>> lists_;  ///< The first that serves gets a run.
  Visits latest_;
};

}  // namespace treadle
