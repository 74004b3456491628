#pragma once

#include <functional>
#include <optional>
#include <string>

#include "device/target.h"
#include "ops/array.h"
#include "treadle/custom_operator.h"

namespace treadle::offload {

/// Where `OperatorCall` finds a node's attributes.
struct Attributes {
  std::function<std::int64_t(std::string_view, std::optional<std::int64_t>)> integer;
  std::function<double(std::string_view, std::optional<double>)> real;
  std::function<ops::Ints(std::string_view)> integers;
};

/// Adds to `graph` an operation that runs the kernels which `define` launches, and gives its
/// outputs. The graph then holds only for `target`, and for the present sizes of the inputs.
ops::Arrays custom(Graph& graph, const std::string& name, const ops::Arrays& inputs,
                   const std::function<void(OperatorCall&)>& define, const Target& target,
                   const Attributes& attributes = {});

}  // namespace treadle::offload
