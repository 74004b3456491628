// Optimizers that are made of others.

#include <cmath>

#include "training/updates.h"
#include "transforms/support.h"

namespace treadle::optim {
namespace {

/// What `inner` gives where `taken` holds, and otherwise zeros and the state as it was. Unlike a
/// branch, a choice needs no word from the host, and leaves the step in place.
Optimizer::Updated transform_if(const Array& taken, const Optimizer& inner, const Arrays& updates,
                                const State& state, const Arrays& parameters) {
  auto [results, next] = inner.transform(updates, state, parameters);
  for (Array& x : results) x = numpy::where(taken, x, 0);
  const auto choose = [&](const Array& fresh, const Array& old) {
    return numpy::where(taken, numpy::astype(fresh, old.dtype()), old);
  };
  return {results, tree::map(choose, next, state)};
}

std::vector<bool> checked_mask(const Mask& mask, const Arrays& leaves) {
  std::vector<bool> chosen = mask(leaves);
  if (chosen.size() != leaves.size()) {
    fail(ErrorKind::argument, "the mask has ", chosen.size(), " entries, but there are ",
         leaves.size(), " parameters");
  }
  return chosen;
}

}  // namespace

Optimizer chain(const std::vector<Optimizer>& parts) {
  return {[=](const Arrays& parameters) {
            State state;
            for (const Optimizer& part : parts) state.inner.push_back(part.first_state(parameters));
            return state;
          },
          [=](Arrays updates, State state, const Arrays& parameters) {
            check_state("chain", state, 0, parts.size());
            for (auto own = state.inner.begin(); const Optimizer& part : parts) {
              std::tie(updates, *own) = part.transform(updates, *own, parameters);
              ++own;
            }
            return std::pair(updates, state);
          }};
}

Optimizer masked(const Optimizer& inner, const Mask& mask) {
  using transforms::picked;
  return {[=](const Arrays& parameters) {
            return inner.first_state(picked(parameters, checked_mask(mask, parameters)));
          },
          [=](Arrays updates, const State& state, const Arrays& parameters) {
            const bool given = parameters.size() == updates.size();
            const std::vector<bool> chosen = checked_mask(mask, given ? parameters : updates);
            const auto [results, next] = inner.transform(
                picked(updates, chosen), state, given ? picked(parameters, chosen) : Arrays{});
            for (std::size_t i = 0, k = 0; i < updates.size(); ++i) {
              if (chosen[i]) updates[i] = results[k++];
            }
            return std::pair(updates, next);
          }};
}

// The arrays are the gradients gathered since the last step, the steps, and the accumulators.
Optimizer multi_steps(const Optimizer& inner, const Rate& every, bool mean, AnyType dtype) {
  const auto* fixed = std::get_if<Array>(&every.value);
  const double count = fixed != nullptr && fixed->number() ? fixed->number()->real : 1;
  if (count < 1 || count != std::floor(count))
    fail(ErrorKind::argument, "a step needs a whole number of gradients from 1 up, not ", count);
  const auto first_state = [=](const Arrays& parameters) {
    State state{{zero_count(), zero_count()}, {inner.first_state(parameters)}};
    for (const Array& x : parameters)
      state.arrays.push_back(numpy::zeros(x.shape(), dtype.value_or(wide_type(x))));
    return state;
  };
  const auto transform = [=](Arrays updates, State state, const Arrays& parameters) {
    check_state("multi_steps", state, 2 + updates.size(), 1);
    const Array gathered = counted(state.arrays[0]);
    const Array full = gathered >= value_at(every, state.arrays[1]);
    state.arrays[0] = numpy::where(full, 0, gathered);
    state.arrays[1] = numpy::where(full, counted(state.arrays[1]), state.arrays[1]);
    for (auto kept = state.arrays.begin() + 2; Array& x : updates) {
      const Array before = widened(*kept);
      x = mean ? before + (x - before) / gathered : before + x;
      *kept = numpy::astype(numpy::where(full, 0, x), kept->dtype());
      ++kept;
    }
    std::tie(updates, state.inner[0]) =
        transform_if(full, inner, updates, state.inner[0], parameters);
    return std::pair(updates, state);
  };
  return {first_state, transform};
}

// The arrays are the bad steps in a row, whether the last was good, and the bad steps in all.
Optimizer apply_if_finite(const Optimizer& inner, const Array& patience) {
  const auto first_state = [=](const Arrays& parameters) {
    return State{{zero_count(), numpy::ones({}, DType::boolean), zero_count()},
                 {inner.first_state(parameters)}};
  };
  const auto transform = [=](const Arrays& updates, const State& state, const Arrays& parameters) {
    check_state("apply_if_finite", state, 3, 1);
    const Array finite = numpy::operation("apply_if_finite", [&] {
      Array all = numpy::ones({}, DType::boolean);
      for (const Array& x : updates) all = all & numpy::all(numpy::isfinite(x));
      return all;
    });
    const Array in_a_row = numpy::where(finite, 0, counted(state.arrays[0]));
    const Array total = numpy::where(finite, state.arrays[2], counted(state.arrays[2]));
    const auto [results, next] =
        transform_if(finite | (in_a_row > patience), inner, updates, state.inner[0], parameters);
    return std::pair(results, State{{in_a_row, finite, total}, {next}});
  };
  return {first_state, transform};
}

Optimizer sgd(const Rate& rate, const std::optional<Array>& momentum, bool nesterov) {
  return chain({momentum ? trace(*momentum, nesterov) : chain({}), scale_by_learning_rate(rate)});
}

Optimizer adam(const Rate& rate, const Adam& how) {
  return chain({scale_by_adam(how), scale_by_learning_rate(rate)});
}

Optimizer adamw(const Rate& rate, const Rate& weight_decay, const Mask& mask, const Adam& how) {
  const Optimizer decay = add_decayed_weights(weight_decay);
  return chain(
      {scale_by_adam(how), mask ? masked(decay, mask) : decay, scale_by_learning_rate(rate)});
}

}  // namespace treadle::optim
