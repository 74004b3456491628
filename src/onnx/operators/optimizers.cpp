// The optimizers of ai.onnx.preview.training.

#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

/// One tensor's part of a step. The gradient includes that of the L2 penalty.
struct Step {
  Array rate;
  Array count;
  Array x;
  Array gradient;
  Arrays state;
};

/// The inputs are the rate, the count of steps, and then by kind: the tensors, their gradients and
/// `states` kinds of state. `update` gives the next tensor and states.
Operator optimizer(std::string_view type, int states,
                   Arrays (*update)(const Call& call, const Step& step)) {
  return {type, [=](const Call& call) {
            const int given = static_cast<int>(call.values().size()) - 2;
            const int tensors = given / (2 + states);
            require(tensors > 0 && given % (2 + states) == 0, "it needs ", 2 + states,
                    " inputs for each tensor");
            Values results(static_cast<std::size_t>(tensors) * (1 + states));
            for (int i = 0; i < tensors; ++i) {
              const auto of_kind = [&](int kind) { return call[2 + kind * tensors + i]; };
              const Array x = of_kind(0);
              Step step{cast(call[0], x.dtype()), cast(call[1], x.dtype()), x,
                        x * call.real("norm_coefficient", 0) + of_kind(1)};
              for (int kind = 0; kind < states; ++kind) step.state.push_back(of_kind(2 + kind));
              const Arrays next = update(call, step);
              for (int kind = 0; kind <= states; ++kind) results[kind * tensors + i] = next[kind];
            }
            return results;
          }};
}

Arrays adagrad(const Call& call, const Step& step) {
  const Array rate = step.rate / (1 + step.count * call.real("decay_factor", 0));
  const Array squares = step.state[0] + square(step.gradient);
  return {step.x - rate * step.gradient / (sqrt(squares) + call.real("epsilon", 1e-6)), squares};
}

Arrays adam(const Call& call, const Step& step) {
  const double alpha = call.real("alpha", 0.9);
  const double beta = call.real("beta", 0.999);
  const Array first = alpha * step.state[0] + (1 - alpha) * step.gradient;
  const Array second = beta * step.state[1] + (1 - beta) * square(step.gradient);
  const auto share = [&](double decay) { return 1 - map(Fn::pow, {decay, step.count}); };
  const Array rate = step.rate * where(step.count > 0, sqrt(share(beta)) / share(alpha), 1);
  const Array x = step.x - rate * first / (sqrt(second) + call.real("epsilon", 1e-6));
  return {x * (1 - call.real("norm_coefficient_post", 0)), first, second};
}

Arrays momentum(const Call& call, const Step& step) {
  const double alpha = call.real("alpha");
  const Array push = where(step.count > 0, step.gradient * call.real("beta"), step.gradient);
  const Array speed = alpha * step.state[0] + push;
  const bool ahead = call.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return {step.x - step.rate * (ahead ? step.gradient + alpha * speed : speed), speed};
}

}  // namespace

Operators optimizer_operators() {
  return {
      optimizer("ai.onnx.preview.training.Adagrad", 1, adagrad),
      optimizer("ai.onnx.preview.training.Adam", 2, adam),
      optimizer("ai.onnx.preview.training.Momentum", 1, momentum),
  };
}

}  // namespace treadle::onnx
