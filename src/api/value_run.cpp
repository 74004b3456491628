// Runs of models that take or give sequences and optionals. Those always run in stages.

#include <algorithm>

#include "api/staged_run.h"
#include "api/worker.h"
#include "base/error.h"
#include "base/untamed.h"

namespace treadle {
namespace {

Held held_for(const Port& port, const Tensor& tensor, Device& device) {
  if (tensor.dtype() != port.dtype) {
    fail(ErrorKind::argument, "input \"", port.name, "\" has type ", tensor.dtype(),
         ", but the model takes ", port.dtype, ". Convert it first");
  }
  // Exporters state the shape of a sequence's first item, and onnxruntime holds none to it.
  if (!port.is_sequence) {
    const TensorView view = tensor;
    Signature({port}, {}).measure(std::array{&view});
  }
  if (tensor.bytes() == 0) return Held::allocate(device, tensor.dtype(), tensor.shape());
  return {.dtype = tensor.dtype(),
          .sizes = tensor.shape(),
          .on_host = tensor.to("cpu").memory(),
          .folded = tensor.count() == 1,
          .varying_elements = 1};
}

DatumPtr datum_for(const Port& port, const PortValue& value, Device& device) {
  if (std::holds_alternative<std::monostate>(value)) {
    if (!port.is_optional) fail(ErrorKind::argument, "missing input \"", port.name, '"');
    return nullptr;
  }
  const auto* items = std::get_if<std::vector<Tensor>>(&value);
  if (port.is_sequence != (items != nullptr)) {
    fail(ErrorKind::argument, "input \"", port.name, "\" must be a ",
         port.is_sequence ? "sequence of tensors" : "tensor");
  }
  if (items == nullptr) return datum_of(held_for(port, std::get<Tensor>(value), device));
  auto datum = std::make_shared<Datum>(std::vector<Held>(), /*is_sequence=*/true);
  for (const Tensor& item : *items) datum->items.push_back(held_for(port, item, device));
  return datum;
}

PortValue port_value_of(const DatumPtr& datum, Device& device) {
  if (!datum) return {};
  std::vector<Tensor> items;
  for (Held& item : datum->items) {
    items.push_back(Tensor::copy({item.dtype, item.sizes, item.host_data(device)}));
  }
  if (datum->is_sequence) return items;
  return std::move(items[0]);
}

}  // namespace

std::vector<PortValue> Worker::run_values(const std::map<std::string, PortValue>& feeds,
                                          std::span<const std::string> outputs) {
  const std::vector<Port>& ports = setup_.signature.inputs();
  for (const auto& [name, value] : feeds) {
    if (std::ranges::count(ports, name, &Port::name) > 0) continue;
    fail(ErrorKind::argument, "unknown input \"", name, '"');
  }
  Device& device = *setup_.device.device;
  const PortValue nothing;
  std::vector<DatumPtr> inputs;
  for (const Port& port : ports) {
    const auto fed = feeds.find(port.name);
    inputs.push_back(datum_for(port, fed != feeds.end() ? fed->second : nothing, device));
  }
  if (!stage_instances_) stage_instances_ = std::make_shared<StageInstances>();
  const auto run = [&](bool direct) {
    const auto variant = programs_->get({.outputs = programs_->outputs(outputs), .direct = direct});
    return StagedRun(*variant->stages, device, context_, *stage_instances_)
        .run(variant->stages->main(), inputs);
  };
  std::vector<DatumPtr> data;
  try {
    data = run(/*direct=*/false);
  } catch (const Untamed&) {
    data = run(/*direct=*/true);
  }
  device.raise_faults();
  std::vector<PortValue> results;
  for (const DatumPtr& datum : data) results.push_back(port_value_of(datum, device));
  return results;
}

}  // namespace treadle
