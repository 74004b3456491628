#pragma once

#include <unordered_map>

#include "compiler/loops/lane_loop.h"

namespace treadle::loops {

/// Writes the pieces of a `LaneLoop`'s kernel, for a schedule to arrange.
class Stepper {
 public:
  /// The values of the body that have been computed.
  using Values = std::unordered_map<ValueId, kernel::Value>;

  /// One lane of one chunk, or a vector of them.
  struct Place {
    Index lanes;
    Dim chunk;
    kernel::Value mask;
  };

  /// The scalars of a port that are moved together: those that differ on its `inner` axes.
  struct Strand {
    const LaneLoop::Port* port;
    ValueId tensor;
    bool is_result;
    Index fixed;  ///< The position on the other unrolled axes.
    Axes inner;
    std::vector<ValueId> scalars;

    int count() const { return static_cast<int>(scalars.size()); }
  };

  /// An operand or a result, and how it lies in memory.
  struct Tensor {
    const LaneLoop::Port* port;
    ValueId value;
    bool is_result;
    std::vector<Role> order;  ///< The roles of the axes that are not unrolled, slowest first.
    Axes inner;               ///< The unrolled axes that are faster than all of those.

    bool runs_along(const Role& role) const { return !order.empty() && order.back() == role; }
    /// One strand for each scalar, or else with the inner axes kept `together`.
    std::vector<Strand> strands(bool together) const;
  };

  Stepper(const LaneLoop& whole, const Emission& emission, kernel::Builder& into, int group);

  /// The step counts from the start of the place's chunk. `number` picks a scalar of the strand.
  Index index(const Strand& strand, const Place& place, const Dim& step, const Dim& number) const;
  kernel::Value load(const Strand& strand, const Place& place, const Dim& step, const Dim& number);
  void store(const Strand& strand, const Place& place, const Dim& step, const Dim& number,
             kernel::Value value);

  /// The operands that are the same at every step.
  Values load_constants(const Place& place);
  kernel::Value evaluate(ValueId value, Values& values, kernel::Value mask);
  /// Whether any lane of the place must run.
  kernel::Value is_wanted(const Place& place, Values& constants);
  std::vector<kernel::Value> first_state(const Place& place, Values& constants);
  /// Runs a step, whose streams are in `values`. Gives the next state, and leaves in `values` the
  /// scalars of the result streams.
  std::vector<kernel::Value> step(const std::vector<kernel::Value>& state, Values& values,
                                  kernel::Value mask);
  /// Stores the results that are not streams.
  void finish(const std::vector<kernel::Value>& state, const Place& place, Values constants);

  /// The steps in a place's chunk.
  Dim steps_of(const Place& place) const;

  LaneLoop loop;  ///< Without the results that nothing reads.
  const Target& target;
  Guards& guards;
  kernel::Builder& builder;
  Elements elements;
  std::vector<Tensor> streams;
  std::vector<Tensor> others;

 private:
  kernel::Value gather(const Node& node, Values& values, kernel::Value mask);
  kernel::Value contract(const Node& sum, int product, const Values& values) const;

  ValueId anchor_;
  std::vector<int> contractions_;
};

void step_with_vectors(Stepper& stepper);
void step_with_threads(Stepper& stepper);

}  // namespace treadle::loops
