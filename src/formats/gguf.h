#pragma once

#include "formats/settings.h"
#include "formats/tensors.h"

/// llama.cpp's files, in versions 2 and 3. Errors are those of the readers in tensors.h.
namespace treadle::formats {

/// A tensor whose elements may be encoded in blocks along its last axis.
struct EncodedTensor {
  std::string name;
  std::vector<std::int64_t> shape;  ///< Outermost axis first, which a GGUF file lists last.
  /// The elements, or else the bytes as [..., blocks, bytes of a block].
  Literal data;
  std::string_view format;  ///< Such as "q4_k". Empty for plain elements.
};

struct Gguf {
  /// Its lists are left empty, since those of a tokenizer are long.
  Settings metadata;
  std::vector<EncodedTensor> tensors;
};

bool is_gguf(std::string_view file);
Gguf read_gguf(const std::shared_ptr<const File>& file);
/// The metadata with its lists.
Settings read_gguf_metadata(const File& file);

}  // namespace treadle::formats
