#include <cmath>
#include <numbers>

#include "training/updates.h"

namespace treadle::optim {
namespace {

/// `body` as one operation.
Schedule fused_schedule(std::string_view name, const Schedule& body) {
  return [=](const Array& count) { return numpy::operation(name, [&] { return body(count); }); };
}

/// How far `count` has come from `begin` on, in units of `steps`.
Array progress_of(const Array& count, double begin, double steps) {
  return numpy::maximum(count - std::max(begin, 0.0), 0) / steps;
}

Array raised(const Array& x, const Array& power) {
  return power.number() && power.number()->real == 1 ? x : numpy::power(x, power);
}

Schedule cosine_between(const Array& first, const Array& last, double steps,
                        const Array& exponent) {
  if (steps <= 0) {
    fail(ErrorKind::argument, "a cosine decay needs at least 1 step after any warm-up, not ",
         steps);
  }
  return fused_schedule("cosine_decay_schedule", [=](const Array& count) {
    const Array angle = std::numbers::pi * numpy::minimum(progress_of(count, 0, steps), 1);
    return last + (first - last) * raised(0.5 * (1 + numpy::cos(angle)), exponent);
  });
}

}  // namespace

Schedule polynomial_schedule(const Array& first, const Array& last, const Array& power,
                             double steps, double begin) {
  return fused_schedule("polynomial_schedule", [=](const Array& count) {
    if (steps <= 0) return first;
    const Array left = 1 - numpy::minimum(progress_of(count, begin, steps), 1);
    return last + (first - last) * raised(left, power);
  });
}

Schedule cosine_decay_schedule(const Array& first, double steps, const Array& alpha,
                               const Array& exponent) {
  const Schedule share = cosine_between(1.0, alpha, steps, exponent);
  return fused_schedule("cosine_decay_schedule",
                        [=](const Array& count) { return first * share(count); });
}

Schedule warmup_cosine_decay_schedule(const Array& first, const Array& peak, double warmup_steps,
                                      double steps, const Array& last, const Array& exponent) {
  return join_schedules({linear_schedule(first, peak, warmup_steps),
                         cosine_between(peak, last, steps - warmup_steps, exponent)},
                        {warmup_steps});
}

Schedule exponential_decay(const Array& first, double steps, double rate, double begin,
                           bool staircase, const std::optional<Array>& last) {
  return fused_schedule("exponential_decay", [=](const Array& count) {
    if (steps <= 0 || rate == 0) return first;
    const Array periods = progress_of(count, begin, steps);
    Array value = first * numpy::power(rate, staircase ? numpy::floor(periods) : periods);
    if (!last) return value;
    return rate < 1 ? numpy::maximum(value, *last) : numpy::minimum(value, *last);
  });
}

Schedule piecewise_constant_schedule(const Array& first,
                                     const std::map<std::int64_t, double>& scales) {
  for (const auto& [step, factor] : scales) {
    if (factor < 0) fail(ErrorKind::argument, "the scale at step ", step, " is negative");
  }
  return fused_schedule("piecewise_constant_schedule", [=](const Array& count) {
    Array value = first;
    for (const auto& [step, factor] : scales) value *= numpy::where(count < step, 1.0, factor);
    return value;
  });
}

Schedule join_schedules(const std::vector<Schedule>& schedules,
                        const std::vector<double>& boundaries) {
  if (schedules.empty() || boundaries.size() + 1 < schedules.size()) {
    fail(ErrorKind::argument,
         "join_schedules needs a boundary between each two schedules, but got ", boundaries.size(),
         " for ", schedules.size());
  }
  return [=](const Array& count) {
    Array value = schedules[0](count);
    for (std::size_t i = 1; i < schedules.size(); ++i) {
      // A whole boundary leaves the count an integer.
      const double exact = boundaries[i - 1];
      const Array start = exact == std::floor(exact) ? Array(std::llround(exact)) : Array(exact);
      value = numpy::where(count < start, value, schedules[i](count - start));
    }
    return value;
  };
}

}  // namespace treadle::optim
