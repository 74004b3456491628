#include "api/custom_operators.h"

#include "base/error.h"
#include "offload/operation.h"
#include "onnx/operators.h"

namespace treadle {

onnx::CustomOperators custom_operators(std::span<const CustomOperator> operators,
                                       const Target& target) {
  onnx::CustomOperators table;
  for (const CustomOperator& custom : operators) {
    const bool standard = custom.domain.empty() || custom.domain == "ai.onnx";
    const std::string type = standard ? custom.name : cat(custom.domain, '.', custom.name);
    if (!custom.define) fail(ErrorKind::argument, "custom operator ", type, " has no definition");
    const auto convert = [=](const onnx::Call& call) {
      const offload::Attributes attributes{
          [&](auto name, auto otherwise) { return call.integer(name, otherwise); },
          [&](auto name, auto otherwise) { return call.real(name, otherwise); },
          [&](auto name) { return call.integers(name); }};
      return offload::custom(call.graph(), custom.name, call.arrays(), custom.define, target,
                             attributes);
    };
    if (!table.emplace(type, std::make_shared<onnx::Operator>("", convert)).second) {
      fail(ErrorKind::argument, "custom operator ", type, " is given twice");
    }
  }
  return table;
}

}  // namespace treadle
