#include "numpy/support.h"
#include "ops/moments.h"
#include "ops/rules.h"
#include "treadle/random.h"
#include "treadle/training.h"

namespace treadle::nn {

using namespace numpy;  // NOLINT(*-using-namespace): the whole file is written in it.

Array dropout(const Array& key, const Array& x, const Array& rate) {
  const std::optional<Number> known = rate.number();
  if (known && !(known->real >= 0 && known->real <= 1))
    fail(ErrorKind::argument, "dropout: the rate must lie from 0 to 1, but is ", known->real);
  if (known && known->real == 0) return x;
  return operation("dropout", [&] {
    const Array share = known ? Array(1 - known->real) : 1 - rate;
    const Kind kind = inexact(kind_of(x));
    const Array scaled = as(x, widened(kind)) * where(share > 0, 1 / share, 0);
    return as(where(random::bernoulli(key, share, x.shape()), scaled, 0), kind);
  });
}

Normalized batch_norm(const Array& x, const Array& weight, const Array& bias, const Array& mean,
                      const Array& variance, const Normalizing& how) {
  const Arrays results = operations("batch_norm", [&] {
    const Sizes channels{x.size(how.axis)};
    Axes others = axis_range(0, x.rank());
    std::erase(others, ops::normalize_axis(how.axis, x.rank()));
    const auto spread = [&](const Array& each) {
      if (each.shape() != channels) {
        fail(ErrorKind::argument, "axis ", how.axis, " of ", x.type(),
             " holds the channels, but a weight, bias or statistic is ", each.type());
      }
      return expand_dims(each, others);
    };
    const Kind kind = inexact(kind_of(x));
    const Array wide = as(x, widened(kind));
    const Array running = (wide - spread(mean)) * (1 / sqrt(spread(variance) + how.epsilon));
    const auto finished = [&](const Array& unit) {
      return as(unit * spread(weight) + spread(bias), kind);
    };
    if (!how.training) return Arrays{finished(running), mean, variance};

    // `standardize` takes the same moments, and equal nodes are computed once.
    const ops::Array data = real_as(x, widened(kind));
    const ops::Moments seen = ops::moments(data, others);
    const auto towards = [&](const Array& old, const ops::Array& statistic) {
      if (!is_float(old.dtype().real))
        fail(ErrorKind::argument, "a running statistic must be of floats, but is ", old.type());
      const Array now = reshape(array_of(ops::stop_gradient(statistic)), channels);
      return astype(how.momentum * old + (1 - how.momentum) * now, old.dtype());
    };
    return Arrays{finished(array_of(ops::standardize(data, others, how.epsilon))),
                  towards(mean, seen.mean), towards(variance, seen.variance)};
  });
  return {results[0], results[1], results[2]};
}

}  // namespace treadle::nn
