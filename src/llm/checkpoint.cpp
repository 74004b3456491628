#include "llm/checkpoint.h"

#include <filesystem>

#include "llm/checkpoint_files.h"
#include "ops/block_formats.h"
#include "ops/ops.h"
#include "ops/quantized.h"

namespace treadle::llm {
namespace {

namespace fs = std::filesystem;

CheckpointFiles open_checkpoint(const fs::path& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  // Links are not followed here: in Hugging Face's cache, only they have names and neighbours.
  const fs::path folder = is_folder ? path : path.parent_path();
  const OpenFile open = [&](const std::string& name) {
    const bool exists = fs::exists(fs::symlink_status(folder / name, ignored));
    return exists ? std::make_shared<const formats::File>(folder / name) : nullptr;
  };
  if (is_folder) return read_folder(cat('"', path.string(), '"'), open);
  if (!formats::is_gguf(formats::File(path).text())) {
    fail(ErrorKind::model, '"', path.string(), "\" is not a GGUF file. For safetensors, give the ",
         "folder that holds config.json");
  }
  return read_gguf_files(path.filename(), open);
}

/// The weight's own bytes, with its rows in Hugging Face's order.
ops::Array stored_rows(Graph& graph, const Weight& weight) {
  const ops::Array data = ops::constant(graph, weight.tensor.data);
  const std::int64_t heads = weight.interleaved_heads;
  if (heads == 0) return data;
  return reshape(swap_axes(split_axis(data, 0, {heads, data.size(0) / (2 * heads), 2}), 1, 2),
                 data.shape());
}

}  // namespace

struct Checkpoint::State : CheckpointFiles {
  WeightOptions options;

  const Weight& at(std::string_view name) const {
    const bool is_tied = config.tied && name == "lm_head";
    const auto found = weights.find(cat(is_tied ? "embed_tokens" : name, ".weight"));
    if (found == weights.end()) bug(cat("a checkpoint has no ", name));
    return found->second;
  }

  bool is_quantized(const Weight& weight) const {
    const std::vector<std::int64_t>& shape = weight.tensor.shape;
    return !weight.tensor.format.empty() ||
           (!options.quantize.empty() && shape.size() == 2 && shape[1] % ops::kQuantizedBlock == 0);
  }

  /// The numbers that some of a weight's stored `rows` stand for.
  ops::Array decode(const Weight& weight, const ops::Array& rows, DType dtype) const {
    if (!is_quantized(weight)) return cast(rows, dtype);
    const std::string_view format = weight.tensor.format;
    return cast(
        format.empty() ? quantize_blocks(options.quantize, rows) : decode_blocks(format, rows),
        dtype);
  }

  ops::Array whole(Graph& graph, const Weight& weight, DType dtype) const {
    return decode(weight, stored_rows(graph, weight), dtype);
  }
};

Checkpoint::Checkpoint(const std::string& path, const WeightOptions& options) {
  if (!options.quantize.empty()) ops::check_quantizable(options.quantize);
  state_ = std::make_shared<const State>(State{open_checkpoint(path), options});
}

const Config& Checkpoint::config() const { return state_->config; }

ops::Array Checkpoint::gain(Graph& graph, std::string_view name, DType dtype) const {
  return state_->whole(graph, state_->at(name), dtype);
}

ops::Array Checkpoint::project(std::string_view name, const ops::Array& x) const {
  const Weight& weight = state_->at(name);
  const bool rounds = state_->options.round_activations && state_->is_quantized(weight);
  const ops::Array y = matmul(rounds ? round_blocks(x, ops::kQuantizedBlock) : x,
                              transpose(state_->whole(x.graph(), weight, x.dtype()), {1, 0}));
  const auto bias = state_->weights.find(cat(name, ".bias"));
  return bias == state_->weights.end() ? y : y + state_->whole(x.graph(), bias->second, x.dtype());
}

ops::Array Checkpoint::embed(const ops::Array& tokens, DType dtype) const {
  Graph& graph = tokens.graph();
  const Weight& table = state_->at("embed_tokens");
  if (!config().tied)
    return state_->decode(table, take(stored_rows(graph, table), tokens, 0), dtype);
  // A lookup of columns reads a matrix where products do, so that it is kept only once.
  return move_axis(take(transpose(state_->whole(graph, table, dtype), {1, 0}), tokens, 1), 0, -1);
}

void Checkpoint::release(const Literal& source) const {
  for (const auto& file : state_->files) file->release(source.bytes());
}

void Checkpoint::check_unchanged() const {
  for (const auto& file : state_->files) file->check_unchanged();
}

std::string Checkpoint::metadata() const {
  const formats::File& first = *state_->files.front();
  return formats::is_gguf(first.text()) ? formats::read_gguf_metadata(first).json() : "";
}

}  // namespace treadle::llm
