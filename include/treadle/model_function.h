#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "treadle/array.h"
#include "treadle/custom_operator.h"
#include "treadle/port.h"

namespace treadle {

/// An ONNX model as a function of arrays, which every transform takes. Each call imports the model,
/// so one that is made often belongs inside `jit`.
class TREADLE_API ModelFunction {
 public:
  using Weights = std::map<std::string, Array>;

  explicit ModelFunction(const std::string& path);
  static ModelFunction from_bytes(std::vector<std::byte> model);

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The model's floating-point weights.
  Weights weights() const;

  /// Takes an array for each input and gives one for each output. `weights` stand in for those of
  /// the same names, so that a derivative can be taken by them.
  Arrays operator()(const Arrays& inputs, const Weights& weights = {}) const;

  /// Writes the model as ONNX, with `weights` for those of the same names. Tensors that were
  /// external go to one file, `path` with ".data" added. With `external`, all large ones do.
  void save(const std::string& path, const Weights& weights = {}, bool external = false) const;

 private:
  struct State;
  explicit ModelFunction(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Makes launches of users' kernels an operation on arrays. `define` is called when the operation
/// is traced, as for a `CustomOperator`. `vmap` runs it once for each example, and `custom_vjp`
/// gives it a gradient.
TREADLE_API Arrays call_kernels(const std::string& name, const Arrays& inputs,
                                const std::function<void(offload::OperatorCall&)>& define);

}  // namespace treadle
