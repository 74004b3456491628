// The importer, from a model's bytes to its graph, and the reader of ONNX's files of one tensor.

#include "harness.h"
#include "onnx/model.h"
#include "onnx/tensor_file.h"

namespace treadle::fuzz {
namespace {

using Input = std::shared_ptr<const formats::File>;

constexpr std::int64_t kExample = 3;

TensorType type_of(const Port& port) {
  TensorType type{port.dtype};
  for (const Extent& extent : port.shape.value_or(std::vector<Extent>(2))) {
    const auto* size = std::get_if<std::int64_t>(&extent);
    type.shape.push_back(size != nullptr ? Dim(*size) : Dim::symbol("size"));
  }
  return type;
}

void import_model(const Input& file) {
  const onnx::Model model = onnx::Model::borrow(file->bytes());
  std::vector<TensorType> inputs;
  for (const Port& port : model.inputs()) {
    inputs.push_back(type_of(port));
    product(inputs.back().shape);  // No tensor that is fed can overflow.
  }
  std::vector<std::string> outputs;
  for (const Port& port : model.outputs()) outputs.push_back(port.name);
  model.import(inputs, outputs, std::make_shared<Guards>(Bindings{{"size", kExample}}));
}

void read_tensor(const Input& file) {
  if (const auto tensor = onnx::read_tensor_file(file)) touch(tensor->value.bytes());
}

}  // namespace
}  // namespace treadle::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  treadle::fuzz::survive({data, size}, treadle::fuzz::import_model);
  treadle::fuzz::survive({data, size}, treadle::fuzz::read_tensor);
  return 0;
}
