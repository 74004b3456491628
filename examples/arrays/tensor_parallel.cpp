// Splits the hidden layer of a perceptron among ranks, and checks its loss and its gradient against
// the whole model's. Run it alone, or as: mpirun -n 2 tensor_parallel

#include <cstdio>

#include "treadle/arrays.h"
#include "treadle/distributed.h"

using treadle::Array;
namespace distributed = treadle::distributed;
namespace np = treadle::numpy;

namespace {

struct Perceptron {
  Array up;
  Array down;
  Array bias;
  auto fields() { return std::tie(up, down, bias); }
};

Array product(const Perceptron& model, const Array& x) {
  return np::matmul(np::tanh(np::matmul(x, model.up)), model.down);
}

Array whole_loss(const Perceptron& model, const Array& x) {
  return np::mean(np::square(product(model, x) + model.bias - x));
}

Array split_loss(const Perceptron& part, const Array& x) {
  return np::mean(np::square(distributed::all_reduce(product(part, x)) + part.bias - x));
}

/// This rank's hidden units. Every rank has the whole bias.
Perceptron own_part(const Perceptron& model) {
  const std::int64_t units = model.up.size(1).value() / distributed::size();
  const np::Slice own{distributed::rank() * units, (distributed::rank() + 1) * units};
  return {model.up[{np::Slice{}, own}], model.down[own], model.bias};
}

}  // namespace

int main() try {
  const auto check = treadle::jit([](const Array& seed) {
    const auto normal = [&](int stream, const treadle::Sizes& shape) {
      return treadle::random::normal(treadle::random::key(seed + stream), shape) / 4;
    };
    const int hidden = 8 * distributed::size();
    const Perceptron model{normal(0, {16, hidden}), normal(1, {hidden, 16}), normal(2, {16})};
    const Array x = normal(3, {32, 16});

    const auto [loss, gradient] = treadle::value_and_grad(whole_loss)(model, x);
    const auto got =
        distributed::value_and_grad(split_loss, {true, true, false})(own_part(model), x);
    const auto differ = [](const Array& a, const Array& b) { return np::max(np::abs(a - b)); };
    const auto errors = treadle::tree::map(differ, got, std::pair(loss, own_part(gradient)));
    const Array largest = np::max(np::stack(treadle::tree::leaves(errors)));
    return distributed::all_reduce(largest, distributed::Reduction::max);
  });
  const double error = check(0).item().real;
  const double ranks = distributed::all_reduce(1).item().real;
  if (distributed::rank() == 0) std::printf("%g ranks differ from one by %g\n", ranks, error);
  return error < 1e-5 ? 0 : 1;
} catch (const treadle::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
