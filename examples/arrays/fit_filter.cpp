// Recovers the coefficients of a biquad from its output, by gradient descent through the filter.

#include <cmath>
#include <cstdio>
#include <random>

#include "treadle/arrays.h"

using treadle::Array;
namespace np = treadle::numpy;

namespace {

struct Biquad {
  Array b;  ///< The three coefficients of the numerator.
  Array a;  ///< The last two of the denominator.
  auto fields() { return std::tie(b, a); }
};

/// The filter in transposed direct form, written as the plain loop that it is.
Array filter(const Biquad& c, const Array& signal) {
  using State = std::pair<Array, Array>;
  const auto step = [&](const State& z, const Array& x) {
    const Array y = c.b[0] * x + z.first;
    return std::pair(State(c.b[1] * x - c.a[0] * y + z.second, c.b[2] * x - c.a[1] * y), y);
  };
  return treadle::scan(step, State(0.0, 0.0), signal).second;
}

Array loss(const Biquad& c, const Array& signal, const Array& target) {
  return np::mean(np::square(filter(c, signal) - target));
}

Array noise(std::size_t samples) {
  std::mt19937 engine(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(samples);
  for (float& value : values) value = normal(engine);
  return Array::of(values);
}

}  // namespace

int main() try {
  const Biquad truth{Array::of<float>({0.2F, 0.3F, 0.1F}), Array::of<float>({-0.9F, 0.4F})};
  const Array signal = noise(4096);
  const Array target = filter(truth, signal);

  const auto descend = treadle::jit([&](const Biquad& c, const Biquad& velocity) {
    const auto [error, slope] = treadle::value_and_grad(loss)(c, signal, target);
    const Biquad next =
        treadle::tree::map([](auto v, auto g) { return 0.9 * v - 0.02 * g; }, velocity, slope);
    return std::tuple(treadle::tree::map(std::plus(), c, next), next, error);
  });

  Biquad fit = treadle::tree::map(np::zeros_like, truth);
  Biquad velocity = fit;
  Array error = 0.0;
  for (int step = 0; step < 1000; ++step) std::tie(fit, velocity, error) = descend(fit, velocity);

  std::printf("b = %s\na = %s\nloss = %g\n", to_string(fit.b).c_str(), to_string(fit.a).c_str(),
              error.item().real);
  return error.item().real < 1e-8 ? 0 : 1;
} catch (const treadle::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
