#pragma once

#include <functional>

#include "formats/gguf.h"
#include "llm/config.h"

namespace treadle::llm {

/// A tensor that the model uses.
struct Weight {
  formats::EncodedTensor tensor;
  /// If not 0, its rows are so many heads, in each of which those that rotate together are
  /// neighbours.
  std::int64_t interleaved_heads = 0;
};

/// What a checkpoint's files hold, after every check.
struct CheckpointFiles {
  Config config;
  /// By the names of `Checkpoint`, with ".weight" or ".bias". A tied lm_head is not among them.
  std::map<std::string, Weight, std::less<>> weights;
  std::vector<std::shared_ptr<const formats::File>> files;
};

/// Gives the file of a name in the checkpoint's folder, or null if there is none.
using OpenFile = std::function<std::shared_ptr<const formats::File>(const std::string& name)>;

// Their errors are `ErrorKind::model`.

/// Reads Hugging Face's files in the folder that messages call `folder`.
CheckpointFiles read_folder(const std::string& folder, const OpenFile& open);
/// Reads the GGUF file `name`, and its other parts if it is split.
CheckpointFiles read_gguf_files(const std::string& name, const OpenFile& open);

}  // namespace treadle::llm
