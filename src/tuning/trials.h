#pragma once

#include <array>
#include <map>
#include <set>
#include <tuple>

#include "device/choices.h"
#include "runtime/context.h"
#include "tuning/tuning.h"

namespace treadle {

/// The program as some answers make it, in a form that is safe to run on any data.
struct Trial {
  Choices::Answers answers;
  std::vector<Choices::Question> questions;
  std::shared_ptr<const Executable> executable;  ///< Null if there are no questions.
  std::multimap<std::string, int> steps_by_site;
};

/// The steps that do the same work in two trials.
using Counterparts = std::array<std::set<int>, 2>;

/// Those at the `sites`, and whatever is fused with them in either trial.
Counterparts counterparts(const std::set<std::string>& sites, const Trial& a, const Trial& b);

/// Compiles the trials of one job, and runs them on data of its own.
class TestStand {
 public:
  /// Seconds by step, or just those of the whole run.
  using Lap = std::vector<double>;
  /// Each has a lap of two trials, one straight after the other.
  using Heats = std::vector<std::array<Lap, 2>>;

  struct Race {
    Bindings sizes;
    bool by_step = true;
    int fewest_heats = 5;
    double seconds = 0.1;  ///< Further heats are run for so long.
  };

  explicit TestStand(const TuningJob& job);
  TestStand(const TestStand&) = delete;
  TestStand& operator=(const TestStand&) = delete;
  /// Takes back the guards that trials have added.
  ~TestStand() { graph_.guards() = std::move(guards_); }

  Trial build(Choices::Answers answers);
  /// The sizes that the graph is compiled for.
  Bindings example() const;
  /// Sizes far from those, if the trials so far serve any.
  std::optional<Bindings> other_sizes() const;

  Lap profile(const Trial& trial);
  Heats run(const Trial& a, const Trial& b, const Race& race);

 private:
  void note_symbols(const Program& program);
  /// Made-up data, which all trials share so that none has better addresses than another.
  void* input(int number, DType dtype, std::int64_t bytes);
  Lap lap(Instance& instance, bool by_step);

  const TuningJob& job_;
  Graph graph_;  ///< Each of its nodes has an origin of its own.
  Guards guards_;
  std::map<std::string, Range> symbols_;
  Context context_;
  std::map<std::tuple<int, DType, std::int64_t>, std::shared_ptr<void>> inputs_;
};

}  // namespace treadle
