#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "treadle/host_function.h"

namespace treadle {

/// An ONNX operator that a function computes on the host, whatever the session's device.
struct HostOperator {
  using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>,
                                 std::vector<double>, std::vector<std::string>>;
  using Attributes = std::map<std::string, Attribute>;
  struct Type {
    DType dtype = DType::f32;
    std::vector<std::int64_t> shape;
  };

  std::string domain;
  std::string name;
  /// As `HostFunction::call`, with the node's attributes. Runs on several threads may call it at
  /// once. It is not called if nothing needs its outputs.
  std::function<void(HostTensors inputs, HostTensors outputs, const Attributes&)> call;
  /// Gives the types of the outputs from those of the inputs, and the session then compiles anew
  /// for each set of their shapes. Without it, every output is like the first input.
  std::function<std::vector<Type>(std::span<const Type> inputs, const Attributes&)> outputs = {};
};

}  // namespace treadle
