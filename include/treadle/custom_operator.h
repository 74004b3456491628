#pragma once

#include <functional>
#include <string>

namespace treadle {

namespace offload {
class OperatorCall;
}

/// An ONNX operator that users' kernels compute. See treadle/offload.h.
struct CustomOperator {
  std::string domain;
  std::string name;
  /// Called for each node and each set of its inputs' shapes, whenever the session compiles.
  std::function<void(offload::OperatorCall&)> define;
};

}  // namespace treadle
