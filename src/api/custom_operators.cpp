#include "api/custom_operators.h"

#include "base/error.h"
#include "offload/operation.h"
#include "onnx/operators.h"

namespace treadle {
namespace {

/// Those of a kind that a host operator can take.
HostOperator::Attributes attributes_of(const onnx::Call& call) {
  HostOperator::Attributes attributes;
  for (const std::string& name : call.attribute_names()) {
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::is_constructible_v<HostOperator::Attribute, std::in_place_type_t<T>, T>) {
        attributes.emplace(name, value);
      } else {
        fail(ErrorKind::unsupported, "its attribute \"", name, "\" cannot go to a host operator, ",
             "which takes numbers, strings and lists of them");
      }
    };
    if (const onnx::Attribute* attribute = call.find(name)) std::visit(add, *attribute);
  }
  return attributes;
}

ops::Arrays call_host(const HostOperator& host, const onnx::Call& call) {
  const HostOperator::Attributes attributes = attributes_of(call);
  const ops::Arrays inputs = call.values().empty() && host.outputs ? ops::Arrays() : call.arrays();
  std::vector<TensorType> results;
  if (host.outputs) {
    std::vector<HostOperator::Type> types;
    for (const ops::Array& input : inputs) {
      types.push_back({input.dtype(), {}});
      for (const Dim& size : input.shape()) types.back().shape.push_back(call.guards().pin(size));
    }
    for (const auto& [dtype, shape] : host.outputs(types, attributes)) {
      TensorView{dtype, shape}.bytes();  // Refuses what no tensor can be.
      results.push_back({dtype, {shape.begin(), shape.end()}});
    }
  } else {
    results.assign(call.output_count(), inputs[0].type());
  }
  const auto function = std::make_shared<HostFunction>(
      host.name, [attributes, run = host.call](HostTensors from, HostTensors to) {
        run(from, to, attributes);
      });
  return ops::apply_all(call.graph(), prim::Host{function, std::move(results)}, inputs);
}

ops::Arrays call_kernels(const CustomOperator& custom, const onnx::Call& call,
                         const Target& target) {
  const offload::Attributes attributes{
      [&](auto name, auto otherwise) { return call.integer(name, otherwise); },
      [&](auto name, auto otherwise) { return call.real(name, otherwise); },
      [&](auto name) { return call.integers(name); }};
  return offload::custom(call.graph(), custom.name, call.arrays(), custom.define, target,
                         attributes);
}

}  // namespace

onnx::CustomOperators custom_operators(const SessionOptions& options, const Target& target) {
  onnx::CustomOperators table;
  const auto add = [&](const auto& custom, bool defined, const auto& convert) {
    const bool standard = custom.domain.empty() || custom.domain == "ai.onnx";
    const std::string type = standard ? custom.name : cat(custom.domain, '.', custom.name);
    if (!defined) fail(ErrorKind::argument, "custom operator ", type, " has no definition");
    if (!table.emplace(type, std::make_shared<onnx::Operator>("", convert)).second) {
      fail(ErrorKind::argument, "custom operator ", type, " is given twice");
    }
  };
  for (const CustomOperator& custom : options.operators) {
    add(custom, custom.define != nullptr,
        [=](const onnx::Call& call) { return call_kernels(custom, call, target); });
  }
  for (const HostOperator& host : options.host_operators) {
    add(host, host.call != nullptr, [=](const onnx::Call& call) { return call_host(host, call); });
  }
  return table;
}

}  // namespace treadle
