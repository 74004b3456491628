// The parts of optimizers that treat each parameter alike.

#include "training/updates.h"

#include <cmath>
#include <limits>

namespace treadle::optim {
namespace {

/// An array that is kept for each parameter.
struct Average {
  AnyType dtype = {};
  Array first = 0;
};

/// What a rule sees of one parameter, all `widened`.
struct Leaf {
  Array update;
  Arrays averages;  ///< The rule replaces them by the next.
  Array parameter;
  Array count;   ///< Of the steps, with this one.
  Array factor;  ///< The present value of the rule's rate.
};

struct LeafRule {
  std::string_view name;
  std::function<Array(Leaf&)> apply;
  std::vector<Average> averages = {};
  bool counts = false;
  bool needs_parameters = false;
  Rate rate = 1;

  std::size_t counters() const { return counts || holds_alternative<Schedule>(rate.value) ? 1 : 0; }

  State first_state(const Arrays& parameters) const {
    State state;
    if (counters() > 0) state.arrays.push_back(zero_count());
    for (const auto& [dtype, first] : averages) {
      for (const Array& x : parameters) {
        // The square of an ordinary gradient is 0 in f16.
        const ElementType own = x.dtype() == DType::f16 ? DType::f32 : x.dtype();
        state.arrays.push_back(numpy::full_like(x, first, dtype.value_or(own)));
      }
    }
    return state;
  }

  Optimizer::Updated transform(Arrays updates, State state, const Arrays& parameters) const {
    const std::size_t size = updates.size();
    check_state(name, state, counters() + averages.size() * size, 0);
    if (needs_parameters && parameters.size() != size) {
      fail(ErrorKind::argument, name, " needs a parameter for each of the ", size,
           " gradients, but got ", parameters.size(), ". Pass the parameters to update");
    }
    Array count = counters() > 0 ? state.arrays[0] : Array(0);
    const Array factor = value_at(rate, count);
    if (counters() > 0) count = state.arrays[0] = counted(count);
    for (std::size_t i = 0; i < size; ++i) {
      std::vector<Array*> own{&updates[i]};
      for (std::size_t k = 0; k < averages.size(); ++k)
        own.push_back(&state.arrays[counters() + k * size + i]);
      advance(own, needs_parameters ? parameters[i] : updates[i], count, factor);
    }
    return {std::move(updates), std::move(state)};
  }

  /// Replaces the update and the averages of one parameter, in one operation.
  void advance(const std::vector<Array*>& own, const Array& parameter, const Array& count,
               const Array& factor) const {
    const Arrays next = numpy::operations(name, [&] {
      Leaf leaf{widened(*own[0]), {}, widened(parameter), count, factor};
      for (const Array* x : own) {
        if (x->shape() != own.back()->shape() || x->shape() != parameter.shape()) {
          fail(ErrorKind::argument, "a gradient ", own[0]->type(),
               " differs in shape from its parameter or its state. Call init with these "
               "parameters");
        }
        if (x != own[0]) leaf.averages.push_back(widened(*x));
      }
      Arrays results{apply(leaf)};
      results.insert(results.end(), leaf.averages.begin(), leaf.averages.end());
      // An update stays wide, until it is added to its parameter.
      for (std::size_t k = 1; k < own.size(); ++k)
        results[k] = numpy::astype(results[k], own[k]->dtype());
      return results;
    });
    for (std::size_t k = 0; k < own.size(); ++k) *own[k] = next[k];
  }

  Optimizer optimizer() const {
    return {std::bind_front(&LeafRule::first_state, *this),
            std::bind_front(&LeafRule::transform, *this)};
  }
};

/// 1 - x. A number keeps the digits that rounding it first would cancel.
Array complement(const Array& x) { return x.number() ? Array(1 - x.number()->real) : 1 - x; }

Array blended(const Array& average, const Array& x, const Array& decay) {
  return decay * average + complement(decay) * x;
}

/// 1 / (1 - decay^count), which makes up for an average's start at zero.
Array unbiasing(const Array& decay, const Array& count) {
  const auto known = decay.number();
  return -1 / numpy::expm1((known ? Array(std::log(known->real)) : numpy::log(decay)) * count);
}

Array squared_size(const Array& x) { return numpy::square(x.dtype().complex ? numpy::abs(x) : x); }

Array plus_unless_zero(const Array& x, const Array& term) {
  return term.number() && term.number()->real == 0 ? x : x + term;
}

}  // namespace

Array counted(const Array& count) {
  return numpy::operation("count", [&] {
    return numpy::minimum(count, std::numeric_limits<std::int32_t>::max() - 1) + 1;
  });
}

Array value_at(const Rate& rate, const Array& count) {
  const auto* schedule = std::get_if<Schedule>(&rate.value);
  return schedule != nullptr ? (*schedule)(count) : std::get<Array>(rate.value);
}

void check_state(std::string_view name, const State& state, std::size_t arrays, std::size_t inner) {
  if (state.arrays.size() == arrays && state.inner.size() == inner) return;
  fail(ErrorKind::argument, "the state does not fit ", name,
       " and these gradients. Make it with this optimizer's init, from the same parameters");
}

Arrays apply_updates(const Arrays& parameters, const Arrays& updates) {
  if (parameters.size() != updates.size()) {
    fail(ErrorKind::argument, "apply_updates got ", updates.size(), " updates for ",
         parameters.size(), " parameters");
  }
  Arrays next;
  for (auto update = updates.begin(); const Array& x : parameters) {
    next.push_back(
        numpy::operation("apply_updates", [&] { return numpy::astype(x + *update++, x.dtype()); }));
  }
  return next;
}

Optimizer scale_by_adam(const Adam& how) {
  const auto apply = [=](Leaf& x) {
    const Array mean = x.averages[0] = blended(x.averages[0], x.update, how.b1);
    const Array power = x.averages[1] = blended(x.averages[1], squared_size(x.update), how.b2);
    const Array direction = how.nesterov ? blended(mean * unbiasing(how.b1, counted(x.count)),
                                                   x.update * unbiasing(how.b1, x.count), how.b1)
                                         : mean * unbiasing(how.b1, x.count);
    const Array unbiased = power * unbiasing(how.b2, x.count);
    return direction / (numpy::sqrt(plus_unless_zero(unbiased, how.eps_root)) + how.eps);
  };
  return LeafRule{"scale_by_adam", apply, {{how.mu_dtype}, {}}, /*counts=*/true}.optimizer();
}

Optimizer trace(const Array& decay, bool nesterov, AnyType dtype) {
  const auto apply = [=](Leaf& x) {
    const Array velocity = x.averages[0] = x.update + decay * x.averages[0];
    return nesterov ? x.update + decay * velocity : velocity;
  };
  return LeafRule{"trace", apply, {{dtype}}}.optimizer();
}

Optimizer ema(const Array& decay, bool debias, AnyType dtype) {
  const auto apply = [=](Leaf& x) {
    const Array mean = x.averages[0] = blended(x.averages[0], x.update, decay);
    return debias ? mean * unbiasing(decay, x.count) : mean;
  };
  return LeafRule{"ema", apply, {{dtype}}, /*counts=*/true}.optimizer();
}

Optimizer scale_by_rms(const Array& decay, const Array& eps, const Array& initial,
                       bool eps_in_sqrt) {
  const auto apply = [=](Leaf& x) {
    const Array power = x.averages[0] = blended(x.averages[0], squared_size(x.update), decay);
    return x.update / (eps_in_sqrt ? numpy::sqrt(power + eps) : numpy::sqrt(power) + eps);
  };
  return LeafRule{"scale_by_rms", apply, {{.first = initial}}}.optimizer();
}

Optimizer scale_by_rss(const Array& initial, const Array& eps) {
  const auto apply = [=](Leaf& x) {
    const Array total = x.averages[0] += squared_size(x.update);
    return numpy::where(total == 0, 0, x.update / numpy::sqrt(total + eps));
  };
  return LeafRule{"scale_by_rss", apply, {{.first = initial}}}.optimizer();
}

Optimizer scale_by_lion(const Array& b1, const Array& b2, AnyType dtype) {
  const auto apply = [=](Leaf& x) {
    const Array before = std::exchange(x.averages[0], blended(x.averages[0], x.update, b2));
    return numpy::sign(blended(before, x.update, b1));
  };
  return LeafRule{"scale_by_lion", apply, {{dtype}}, /*counts=*/true}.optimizer();
}

Optimizer scale_by_trust_ratio(const Array& least_norm, const Array& coefficient,
                               const Array& eps) {
  const auto apply = [=](Leaf& x) {
    const Array size = numpy::maximum(global_norm({x.parameter}), least_norm);
    const Array step = numpy::maximum(global_norm({x.update}), least_norm);
    return x.update * numpy::where((size == 0) | (step == 0), 1, coefficient * size / (step + eps));
  };
  return LeafRule{.name = "scale_by_trust_ratio", .apply = apply, .needs_parameters = true}
      .optimizer();
}

Optimizer scale(const Rate& factor) {
  const auto apply = [](Leaf& x) { return x.update * x.factor; };
  return LeafRule{.name = "scale", .apply = apply, .rate = factor}.optimizer();
}

Optimizer scale_by_learning_rate(const Rate& rate) {
  const auto apply = [](Leaf& x) { return -(x.update * x.factor); };
  return LeafRule{.name = "scale_by_learning_rate", .apply = apply, .rate = rate}.optimizer();
}

Optimizer add_decayed_weights(const Rate& decay) {
  const auto apply = [](Leaf& x) { return x.update + x.factor * x.parameter; };
  return LeafRule{
      .name = "add_decayed_weights", .apply = apply, .needs_parameters = true, .rate = decay}
      .optimizer();
}

Optimizer clip(const Array& most) {
  return LeafRule{"clip", [=](Leaf& x) { return numpy::clip(x.update, -most, most); }}.optimizer();
}

Optimizer clip_by_global_norm(const Array& most) {
  return {[](const Arrays&) { return State{}; },
          [=](const Arrays& updates, const State& state, const Arrays&) {
            const Array factor = numpy::operation("clip_by_global_norm", [&] {
              const Array norm = global_norm(updates);
              return numpy::where(norm <= most, 1, most / norm);
            });
            return scale(factor).transform(updates, state, {});
          }};
}

Array global_norm(const Arrays& arrays) {
  return numpy::operation("global_norm", [&] {
    Array total = 0.0;
    for (const Array& x : arrays) {
      // Without the barrier each sum's kernel would add to the total, and so wait for the last.
      const ops::Array part = numpy::value_of(numpy::sum(squared_size(widened(x)))).data;
      total += numpy::array_of(ops::apply(prim::Barrier{}, {part}));
    }
    return numpy::sqrt(total);
  });
}

}  // namespace treadle::optim
