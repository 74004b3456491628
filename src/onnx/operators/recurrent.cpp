// Recurrent layers, as scans over time.

#include <algorithm>

#include "onnx/closure.h"
#include "onnx/operators/activations.h"

namespace treadle::onnx {
namespace {

/// Each activation that has an alpha or a beta takes the next of those that the node lists.
std::vector<Activation> with_parameters(const Call& call, const std::vector<std::string>& names) {
  std::vector<Activation> all;
  for (const std::string& name : names) all.push_back(activation_named(name));
  for (int which = 0; const char* attribute : {"activation_alpha", "activation_beta"}) {
    const auto given = call.get<std::vector<double>>(attribute, std::vector<double>());
    for (auto next = given.begin(); Activation& one : all) {
      if (one.parameters > which && next != given.end()) one.defaults.at(which) = *next++;
    }
    ++which;
  }
  return all;
}

/// The weights and settings of one direction of a layer.
class Cell {
 public:
  Cell(const Call& call, int direction, const std::vector<std::string>& defaults)
      : call_(&call), direction_(direction), hidden_(call[2].size(-1)) {
    const auto given =
        call.get<std::vector<std::string>>("activations", std::vector<std::string>());
    const std::size_t first = given.empty() ? 0 : direction * defaults.size();
    require(given.empty() || given.size() >= first + defaults.size(), "it has too few activations");
    activations_ = with_parameters(call, given.empty() ? defaults : given);
    activations_.erase(activations_.begin(), activations_.begin() + static_cast<int>(first));
  }

  const Call& call() const { return *call_; }
  /// This direction's part of an input.
  Array own(int input) const { return pick(call()[input], 0, direction_); }
  /// `count` gates, from the `first` on, along the last axis of `x`.
  Array gates(const Array& x, int first, int count = 1) const {
    return slice(x, -1, hidden_ * first, hidden_ * count);
  }

  /// `x` times the `count` gates from the `first` on of the input's weights (0) or the state's (1),
  /// plus their bias.
  Array project(int side, const Array& x, int first, int count) const {
    const Array result = matmul(x, gates(swap_axes(own(1 + side), 0, 1), first, count));
    if (!call().has(3)) return result;
    const Array bias = own(3);
    return result + gates(pick(split_axis(bias, 0, {2, bias.size(0) / 2}), 0, side), first, count);
  }

  Array activate(int which, Array x) const {
    if (const auto* limit = call().find<double>("clip"); limit != nullptr && which < 2) {
      x = clip(x, -*limit, *limit);
    }
    const Activation& named = activations_[which];
    return named.apply(x, named.defaults[0], named.defaults[1]);
  }

 private:
  const Call* call_;
  int direction_;
  Dim hidden_;
  std::vector<Activation> activations_;
};

/// A kind of layer. `step` takes one time step's projected input, and gives the next state.
struct Layer {
  int gates;
  int states;
  std::vector<std::string> activations;
  Arrays (*step)(const Cell& cell, const Array& input, const Arrays& state);
};

Arrays plain_step(const Cell& cell, const Array& input, const Arrays& state) {
  return {cell.activate(0, input + cell.project(1, state[0], 0, 1))};
}

Arrays gru_step(const Cell& cell, const Array& input, const Arrays& state) {
  const Array& hidden = state[0];
  const Array both = cell.activate(0, cell.gates(input, 0, 2) + cell.project(1, hidden, 0, 2));
  const Array update = cell.gates(both, 0);
  const Array reset = cell.gates(both, 1);
  const Array recalled = cell.call().flag("linear_before_reset")
                             ? reset * cell.project(1, hidden, 2, 1)
                             : cell.project(1, reset * hidden, 2, 1);
  return {(1 - update) * cell.activate(1, cell.gates(input, 2) + recalled) + update * hidden};
}

Arrays lstm_step(const Cell& cell, const Array& input, const Arrays& state) {
  const Array sums = input + cell.project(1, state[0], 0, 4);
  const auto gate = [&](int which, const Array& memory) {
    const Array sum = cell.gates(sums, which);
    return cell.activate(0,
                         cell.call().has(7) ? sum + cell.gates(cell.own(7), which) * memory : sum);
  };
  const Array admit = gate(0, state[1]);
  const Array keep = cell.call().flag("input_forget") ? 1 - admit : gate(2, state[1]);
  const Array memory = keep * state[1] + admit * cell.activate(1, cell.gates(sums, 3));
  return {gate(1, memory) * cell.activate(2, memory), memory};
}

/// Runs one direction over `x`, which is [time, batch, width]. Gives every hidden state, then the
/// final states.
Arrays run_direction(const Layer& layer, const Cell& cell, const Array& x, const Arrays& initial,
                     bool backwards) {
  const Call& call = cell.call();
  Arrays operands = initial;
  operands.push_back(cell.project(0, x, 0, layer.gates));
  if (call.has(4)) {
    const Array lengths = cast(along(call[4], 0, 2), DType::i64);
    operands.push_back(iota(call.graph(), x.size(0), 0, 3) < lengths);
    // A sequence of no steps ends in a state of zeros, as in onnxruntime.
    for (int i = 0; i < layer.states; ++i) operands[i] = where(lengths > 0, operands[i], 0);
  }
  std::vector<TensorType> types = types_of(operands);
  for (TensorType& type : std::span(types).subspan(layer.states))
    type.shape.erase(type.shape.begin());
  Arrays weights;
  for (const int input : {2, 3, 7}) {
    if (call.has(input)) weights.push_back(call[input]);
  }

  const Closure closure(call.graph(), weights, types);
  const Arrays& parameters = closure.parameters();
  const Arrays state(parameters.begin(), parameters.begin() + layer.states);
  Arrays next = layer.step(cell, parameters[layer.states], state);
  next.push_back(next[0]);
  if (call.has(4)) {
    const Array& active = parameters.back();
    next.back() = where(active, next[0], 0);
    for (int i = 0; i < layer.states; ++i) next[i] = where(active, next[i], state[i]);
  }
  const prim::Scan node{closure.close(next), x.size(0), closure.constants(), layer.states,
                        backwards};
  Arrays results = apply_all(call.graph(), node, closure.operands(operands));
  std::ranges::rotate(results, results.end() - 1);
  return results;
}

Arrays recurrent(const Call& call, const Layer& layer) {
  const auto way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool batch_first = call.flag("layout");
  const auto batch_second = [&](const Array& x) { return batch_first ? swap_axes(x, 0, 1) : x; };
  const Array x = batch_second(call[0]);
  const Array zeros = full(call.graph(), {x.dtype(), {x.size(1), call[2].size(-1)}}, 0);

  std::vector<Arrays> directions(1 + layer.states);
  for (int direction = 0; direction < (way == "bidirectional" ? 2 : 1); ++direction) {
    Arrays state;
    for (int input = 5; input < 5 + layer.states; ++input) {
      state.push_back(call.has(input) ? pick(batch_second(call[input]), 0, direction) : zeros);
    }
    const Cell cell(call, direction, layer.activations);
    const Arrays results = run_direction(layer, cell, x, state, way == "reverse" || direction == 1);
    for (std::size_t i = 0; i < results.size(); ++i) directions[i].push_back(results[i]);
  }
  Arrays outputs;
  for (const Arrays& each : directions) {
    const Array joined = stack(each, -3);
    outputs.push_back(batch_first ? move_axis(joined, -2, 0) : joined);
  }
  return outputs;
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU",
       [](const Call& call) { return recurrent(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }},
      {"LSTM",
       [](const Call& call) {
         return recurrent(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step});
       }},
      {"RNN", [](const Call& call) { return recurrent(call, {1, 1, {"Tanh"}, plain_step}); }},
  };
}

}  // namespace treadle::onnx
