#pragma once

#include <span>
#include <string_view>

#include "onnx.upb.h"
#include "onnx/document.h"

namespace treadle::onnx {

inline std::string text(upb_StringView view) { return {view.data, view.size}; }

/// The items of a repeated field.
template <class Message, class Item>
std::span<const Item> items(const Item* (*field)(const Message*, std::size_t*),
                            const Message* message) {
  std::size_t count = 0;
  const Item* first = field(message, &count);
  return {first, count};
}

/// The messages point into the file, and last as long as it and the arena do.
const onnx_ModelProto* decode(const File& file, upb_Arena* arena);

/// Makes Literals of a model's tensors. Raw data stays in its file.
class TensorReader {
 public:
  /// The model is the first of the document's files.
  TensorReader(Document& document, std::optional<std::string> folder)
      : document_(&document), folder_(std::move(folder)) {}

  /// A tensor of a type that Treadle lacks is noted in the document, and comes back empty.
  Literal read(const onnx_TensorProto* tensor);
  /// With its zeros filled in.
  Literal read(const onnx_SparseTensorProto* sparse);

  struct Packed {
    TensorType type;
    Literal value;  ///< For a narrow type, the bytes that it is packed in.
  };
  Packed read_packed(const onnx_TensorProto* tensor);

 private:
  std::shared_ptr<const std::byte> external(const onnx_TensorProto* tensor, std::uint64_t size);
  std::shared_ptr<const File> open(const std::string& location);

  Document* document_;
  std::uint64_t sparse_bytes_left_ = std::uint64_t{1} << 31U;
  std::optional<std::string> folder_;
};

}  // namespace treadle::onnx
