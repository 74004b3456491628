#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "treadle/offload/launch.h"

namespace treadle::offload {

/// One node of a model that uses a `CustomOperator`, for one set of input shapes. What is launched
/// through it becomes a part of the compiled model, and runs each time that the model does.
class TREADLE_API OperatorCall {
 public:
  struct State;
  explicit OperatorCall(State& state) : state_(&state) {}

  int input_count() const;
  /// It is row-major, in the model's type whatever the session's precision. A launch may take it
  /// as a region, which changes this call's own copy.
  GraphTensor input(int number);
  /// A new tensor of zeros. Filling it costs nothing if a kernel then overwrites all of it.
  GraphTensor zeros(DType dtype, std::vector<std::int64_t> shape);
  /// Makes `tensor`, as it is after the last launch, the node's next output.
  void output(const GraphTensor& tensor);

  /// The node's attributes. One that has no default must be there.
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  float real(std::string_view name, std::optional<float> otherwise = {}) const;
  /// Empty if it is missing.
  std::vector<std::int64_t> integers(std::string_view name) const;

  /// As the free `launch`, with the same checks, but on this call's tensors and the session's
  /// device. The options `device` and `check` must be left alone.
  template <class Signature, class... Arguments>
  void launch(const Kernel<Signature>& kernel, const LaunchOptions& options,
              Arguments&&... arguments) {
    add(kernel.body(), options, kernel.pack(std::forward<Arguments>(arguments)...));
  }

 private:
  void add(const trace::Body& body, const LaunchOptions& options,
           std::span<const trace::Argument> arguments);

  State* state_;
};

}  // namespace treadle::offload
