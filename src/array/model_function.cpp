#include "treadle/model_function.h"

#include "api/signature.h"
#include "array/compiled.h"
#include "array/functions.h"
#include "base/error.h"
#include "offload/operation.h"
#include "onnx/save.h"

namespace treadle {

using namespace array;

struct ModelFunction::State {
  explicit State(onnx::Model parsed)
      : model(std::move(parsed)), signature(model.inputs(), model.weight_names()) {
    for (const auto* ports : {&model.inputs(), &model.outputs()}) {
      for (const Port& port : *ports) {
        if (port.is_tensor() && !is_narrow(port.dtype)) continue;
        fail(ErrorKind::unsupported, '"', port.name,
             "\" is a sequence, an optional or of a narrow ",
             "type, all of which arrays lack. Run the model in a session");
      }
    }
  }

  /// Checks the inputs as a session does, and gives them in the model's element types.
  Arrays checked(const Arrays& inputs) const {
    const std::vector<Port>& ports = model.inputs();
    if (inputs.size() != ports.size()) {
      fail(ErrorKind::argument, "it takes ", ports.size(), " inputs, but got ", inputs.size());
    }
    Arrays converted;
    std::vector<std::vector<std::int64_t>> shapes(ports.size());
    std::vector<TensorView> views;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      const ArrayType& given = inputs[i].type();
      const ArrayType wanted{ports[i].dtype, given.shape};
      if (given.dtype != wanted.dtype && !can_adopt(given, wanted)) {
        fail(ErrorKind::argument, "input \"", ports[i].name, "\" is ", given, ", but must hold ",
             wanted.dtype, ". Convert it with astype");
      }
      converted.push_back(adopt(inputs[i], wanted));
      for (const Size& size : given.shape) shapes[i].push_back(size.example());
      views.push_back({ports[i].dtype, shapes[i]});
    }
    std::vector<const TensorView*> pointers;
    for (const TensorView& view : views) pointers.push_back(&view);
    signature.measure(pointers);
    return converted;
  }

  Array checked(const std::string& weight, const Array& given) const {
    const Literal own = model.weight(weight);
    const ArrayType type{own.dtype(), to_sizes(own.shape())};
    if (!same_type(given.type(), type) && !can_adopt(given.type(), type)) {
      fail(ErrorKind::argument, "weight \"", weight, "\" is ", type, ", but got ", given.type());
    }
    return adopt(given, type);
  }

  /// Imports until the model has all the values that decide its shapes.
  Graph import(const Arrays& operands, std::span<const std::string> weights) const {
    std::vector<std::string> outputs;
    for (const Port& port : model.outputs()) outputs.push_back(port.name);
    const std::vector<TensorType> types = ops::types_of(data_of(operands));
    std::vector<std::optional<Literal>> values(operands.size());
    while (true) {
      try {
        return model.import(types, outputs, current_graph().shared_guards(), values, weights);
      } catch (const onnx::NeedsValue& need) {
        for (const int input : need.inputs) values[input] = value_for(need, operands[input]);
      }
    }
  }

  static Literal value_for(const onnx::NeedsValue& need, const Array& x) {
    try {
      return literal_of(x.is_traced() ? Trace::evaluate(x) : x);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::argument) throw;
      fail(ErrorKind::argument, need.what(), ". Do not trace that value: close over it, or leave ",
           "it out of the weights");
    }
  }

  onnx::Model model;
  Signature signature;
};

ModelFunction::ModelFunction(const std::string& path)
    : state_(std::make_shared<const State>(onnx::Model::load(path))) {}

ModelFunction ModelFunction::from_bytes(std::vector<std::byte> model) {
  return ModelFunction(std::make_shared<const State>(onnx::Model::parse(std::move(model))));
}

const std::vector<Port>& ModelFunction::inputs() const { return state_->model.inputs(); }
const std::vector<Port>& ModelFunction::outputs() const { return state_->model.outputs(); }

ModelFunction::Weights ModelFunction::weights() const {
  Weights weights;
  for (const std::string& name : state_->model.weight_names()) {
    const Literal value = state_->model.weight(name);
    if (!is_float(value.dtype()) || is_narrow(value.dtype())) continue;
    weights.emplace(name, Tensor::copy({value.dtype(), value.sizes(), value.bytes().data()}));
  }
  return weights;
}

Arrays ModelFunction::operator()(const Arrays& inputs, const Weights& weights) const {
  return operations("the model", [&] {
    Arrays operands = state_->checked(inputs);
    std::vector<std::string> names;
    for (const auto& [name, given] : weights) {
      names.push_back(name);
      operands.push_back(state_->checked(name, given));
    }
    const ops::Arrays outputs =
        ops::call(current_graph(), state_->import(operands, names), data_of(operands));
    return arrays_of(outputs, ArrayTypes(outputs.size()));
  });
}

void ModelFunction::save(const std::string& path, const Weights& weights, bool external) const {
  std::map<std::string, Literal> values;
  for (const auto& [name, given] : weights)
    values.emplace(name, literal_of(state_->checked(name, given)));
  run_unlocked([&] { onnx::save(state_->model, path, values, external); });
}

Arrays call_kernels(const std::string& name, const Arrays& inputs,
                    const std::function<void(offload::OperatorCall&)>& define) {
  const Location location = locate(inputs);
  const Trace* trace = Trace::current();
  const bool follows = !location.committed && trace != nullptr && trace->place != nullptr;
  const Target& target =
      open_device((follows ? trace->place : location.place)->name).device->target();
  return operations(name, [&] {
    const ops::Arrays outputs =
        offload::custom(current_graph(), name, data_of(inputs), define, target);
    return arrays_of(outputs, ArrayTypes(outputs.size()));
  });
}

}  // namespace treadle
