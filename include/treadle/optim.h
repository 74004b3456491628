#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "treadle/numpy/types.h"
#include "treadle/tree.h"

/// Optimizers as array programs, with the names and the arithmetic of Optax. docs/training.md is
/// the manual. A setting is a number or a scalar array, which may be traced.
namespace treadle::optim {

/// A value for each count of steps taken so far.
using Schedule = std::function<Array(const Array& count)>;

/// From `first` to `last` in `steps` steps, of which the first is number `begin`.
TREADLE_API Schedule polynomial_schedule(const Array& first, const Array& last, const Array& power,
                                         double steps, double begin = 0);
inline Schedule linear_schedule(const Array& first, const Array& last, double steps,
                                double begin = 0) {
  return polynomial_schedule(first, last, 1, steps, begin);
}
/// From `first` to `alpha` times that, along half a period.
TREADLE_API Schedule cosine_decay_schedule(const Array& first, double steps,
                                           const Array& alpha = 0.0, const Array& exponent = 1);
/// A line up to `peak`, and a cosine down to `last`. The `steps` include the warm-up.
TREADLE_API Schedule warmup_cosine_decay_schedule(const Array& first, const Array& peak,
                                                  double warmup_steps, double steps,
                                                  const Array& last = 0.0,
                                                  const Array& exponent = 1);
/// Multiplies by `rate` in every `steps` steps, and stops at `last`.
TREADLE_API Schedule exponential_decay(const Array& first, double steps, double rate,
                                       double begin = 0, bool staircase = false,
                                       const std::optional<Array>& last = {});
/// Multiplies by each of the `scales` from its step on.
TREADLE_API Schedule piecewise_constant_schedule(const Array& first,
                                                 const std::map<std::int64_t, double>& scales);
/// Goes on to the next schedule at each boundary. Each counts from 0.
TREADLE_API Schedule join_schedules(const std::vector<Schedule>& schedules,
                                    const std::vector<double>& boundaries);

/// A factor that is fixed, or follows a schedule.
struct Rate {
  // NOLINTBEGIN(*-explicit-*)
  Rate(const std::convertible_to<Array> auto& fixed) : value(Array(fixed)) {}
  Rate(const std::invocable<Array> auto& schedule) : value(Schedule(schedule)) {}
  // NOLINTEND(*-explicit-*)

  std::variant<Array, Schedule> value;
};

/// What an optimizer remembers between steps. It is a tree.
struct State {
  /// Any counts, and then each of its averages for all the parameters.
  Arrays arrays;
  std::vector<State> inner = {};  ///< Those of the optimizers that it is made of.

  auto fields() { return std::tie(arrays, inner); }
};

/// `parameters + updates`, in the types of the parameters.
TREADLE_API Arrays apply_updates(const Arrays& parameters, const Arrays& updates);
template <class T>
T apply_updates(const T& parameters, const T& updates) {
  const Arrays given = tree::leaves_like(parameters, updates, "parameters and their updates");
  return tree::with_leaves(parameters, apply_updates(tree::leaves(parameters), given));
}

/// Turns gradients into updates: Optax's `GradientTransformation`.
struct Optimizer {
  using Updated = std::pair<Arrays, State>;

  template <class T>
  State init(const T& parameters) const {
    return first_state(tree::leaves(parameters));
  }

  /// The updates, and the next state.
  template <class T>
  std::pair<T, State> update(const T& gradients, const State& state, const T& parameters) const {
    const auto [updates, next] =
        transform(tree::leaves_like(parameters, gradients, "parameters and their gradients"), state,
                  tree::leaves(parameters));
    return {tree::with_leaves(gradients, updates), next};
  }

  /// The next parameters, and the next state.
  template <class T>
  std::pair<T, State> step(const T& gradients, const State& state, const T& parameters) const {
    const auto [updates, next] = update(gradients, state, parameters);
    return {apply_updates(parameters, updates), next};
  }

  // These work on the leaves. The parameters may be left empty for an optimizer that needs none.
  std::function<State(const Arrays& parameters)> first_state;
  std::function<Updated(const Arrays& updates, const State&, const Arrays& parameters)> transform;
};

// The parts of optimizers. Averages have the types of the parameters, unless one is given.

struct Adam {
  Array b1 = 0.9;
  Array b2 = 0.999;
  Array eps = 1e-8;
  Array eps_root = 0.0;
  AnyType mu_dtype = {};
  bool nesterov = false;
};
TREADLE_API Optimizer scale_by_adam(const Adam& how = {});
/// Momentum.
TREADLE_API Optimizer trace(const Array& decay, bool nesterov = false, AnyType dtype = {});
/// A moving average of what passes.
TREADLE_API Optimizer ema(const Array& decay, bool debias = true, AnyType dtype = {});
/// The part of RMSProp, of AdaGrad, of Lion and of LAMB.
TREADLE_API Optimizer scale_by_rms(const Array& decay = 0.9, const Array& eps = 1e-8,
                                   const Array& initial = 0.0, bool eps_in_sqrt = true);
TREADLE_API Optimizer scale_by_rss(const Array& initial = 0.1, const Array& eps = 1e-7);
TREADLE_API Optimizer scale_by_lion(const Array& b1 = 0.9, const Array& b2 = 0.99,
                                    AnyType dtype = {});
TREADLE_API Optimizer scale_by_trust_ratio(const Array& least_norm = 0.0,
                                           const Array& coefficient = 1.0, const Array& eps = 0.0);

TREADLE_API Optimizer scale(const Rate& factor);
/// Scales by the negative, so that the loss falls.
TREADLE_API Optimizer scale_by_learning_rate(const Rate& rate);
TREADLE_API Optimizer add_decayed_weights(const Rate& decay);
TREADLE_API Optimizer clip(const Array& most);
TREADLE_API Optimizer clip_by_global_norm(const Array& most);
/// The Euclidean norm of all the elements together, in f32 or wider.
TREADLE_API Array global_norm(const Arrays& arrays);

// Optimizers of optimizers.

/// Each takes the updates of the one before.
TREADLE_API Optimizer chain(const std::vector<Optimizer>& parts);
/// Given the leaves of the parameters, says which of them are meant.
using Mask = std::function<std::vector<bool>(const Arrays& parameters)>;
/// The updates of the other parameters pass unchanged.
TREADLE_API Optimizer masked(const Optimizer& inner, const Mask& mask);
/// Accumulates `every` gradients for each step of `inner`, and gives zeros until then. A schedule
/// for that number counts the steps of `inner`. The sums have 32 bits at least, unless a type is
/// given.
TREADLE_API Optimizer multi_steps(const Optimizer& inner, const Rate& every, bool mean = true,
                                  AnyType dtype = {});
/// Skips a step whose gradients are not all finite, unless more than `patience` in a row are such.
TREADLE_API Optimizer apply_if_finite(const Optimizer& inner, const Array& patience);

TREADLE_API Optimizer sgd(const Rate& rate, const std::optional<Array>& momentum = {},
                          bool nesterov = false);
TREADLE_API Optimizer adam(const Rate& rate, const Adam& how = {});
/// With a mask, only those parameters decay.
TREADLE_API Optimizer adamw(const Rate& rate, const Rate& weight_decay = 1e-4,
                            const Mask& mask = {}, const Adam& how = {});

}  // namespace treadle::optim
