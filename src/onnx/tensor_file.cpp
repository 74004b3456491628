#include "onnx/tensor_file.h"

#include <limits>

#include "base/error.h"
#include "onnx/tensors.h"

namespace treadle::onnx {

std::optional<formats::StoredTensor> read_tensor_file(const std::shared_ptr<const File>& file) {
  const std::string_view bytes = file->text();
  const std::unique_ptr<upb_Arena, decltype(&upb_Arena_Free)> arena(upb_Arena_New(),
                                                                    upb_Arena_Free);
  if (!arena) fail(ErrorKind::memory, "there is too little memory to decode it");
  if (bytes.empty() || bytes.size() >= std::numeric_limits<int>::max()) return std::nullopt;
  const onnx_TensorProto* tensor = onnx_TensorProto_parse_ex(
      bytes.data(), bytes.size(), nullptr, kUpb_DecodeOption_AliasString, arena.get());
  if (tensor == nullptr || onnx_TensorProto_data_type(tensor) == 0) return std::nullopt;
  if (onnx_TensorProto_data_location(tensor) == onnx_TensorProto_EXTERNAL) {
    fail(ErrorKind::argument, "its elements lie in another file. Save it with them");
  }
  Document document{.files = {file}};
  Literal value = TensorReader(document, std::nullopt).read(tensor);
  if (!document.unsupported.empty()) {
    fail(ErrorKind::argument, "Treadle lacks its ", *document.unsupported.begin());
  }
  return formats::StoredTensor{text(onnx_TensorProto_name(tensor)), std::move(value)};
}

}  // namespace treadle::onnx
