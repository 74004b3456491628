#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "treadle/array.h"
#include "treadle/plan.h"

namespace treadle {

struct JitOptions {
  /// The positions of the arguments whose memory the results may take. A call releases them.
  std::vector<int> donate = {};
  /// If it is empty, a call runs where its arguments lie.
  std::string device = {};
  /// As `SessionOptions::precision`.
  DType precision = DType::f32;
  /// Once a size has varied, the function is traced with a symbol for it, and that code serves
  /// other sizes too. Off, each set of sizes gets code of its own.
  bool symbolic = true;
  /// As `SessionOptions::tune`.
  bool tune = false;
};

/// The steps, the values in the arena, and the form that each loop got.
TREADLE_API std::string to_string(const Plan& plan);

namespace flat {

/// The compiled forms of one function, for the types of arguments that it has met. Any number of
/// threads may call it at once.
class TREADLE_API Jit {
 public:
  struct Outcome {
    Arrays arrays;
    /// Whatever else the function gave when it was traced, such as how its results nest.
    std::shared_ptr<const void> structure = {};
  };
  /// It must be the same function in every call.
  using Function = std::function<Outcome(const Arrays&)>;

  explicit Jit(JitOptions options = {});
  Jit(const Jit&) = delete;
  Jit& operator=(const Jit&) = delete;
  ~Jit();

  /// Inside another trace, the function becomes a part of that, and nothing is donated.
  Outcome call(const Function& f, const Arrays& arguments);
  /// How a call would run.
  Plan plan(const Function& f, const Arrays& arguments);
  /// The same, with the time that each step takes. Donated arguments stay as they are.
  Plan profile(const Function& f, const Arrays& arguments);
  /// How many programs it has compiled so far.
  int compilations() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace flat
}  // namespace treadle
