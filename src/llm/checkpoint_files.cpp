#include "llm/checkpoint_files.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace treadle::llm {
namespace {

using formats::EncodedTensor;
using formats::excerpt;
using formats::File;
using formats::refuse;
using formats::Settings;
using Sizes = std::vector<std::int64_t>;

/// Runs `read`, and names the `source` in its errors.
auto reading(const std::string& source, const auto& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::argument) throw;
    fail(ErrorKind::model, "cannot load ", source, ": ", error.what());
  }
}

/// A norm or a projection.
struct Part {
  std::string name;
  std::string gguf_name;
  Sizes shape;
  bool biased = false;
  std::int64_t rotated_heads = 0;
};

std::vector<Part> parts_of(const Config& config) {
  const std::int64_t width = config.width;
  const std::int64_t queries = config.heads * config.head_width;
  const std::int64_t keys = config.key_heads * config.head_width;
  std::vector<Part> layer{
      {"input_layernorm", "attn_norm", {width}},
      {"self_attn.q_proj", "attn_q", {queries, width}, config.head_biases, config.heads},
      {"self_attn.k_proj", "attn_k", {keys, width}, config.head_biases, config.key_heads},
      {"self_attn.v_proj", "attn_v", {keys, width}, config.head_biases},
      {"self_attn.o_proj", "attn_output", {width, queries}, config.output_bias},
      {"post_attention_layernorm", "ffn_norm", {width}},
      {"mlp.gate_proj", "ffn_gate", {config.mlp_width, width}, config.mlp_biases},
      {"mlp.up_proj", "ffn_up", {config.mlp_width, width}, config.mlp_biases},
      {"mlp.down_proj", "ffn_down", {width, config.mlp_width}, config.mlp_biases}};
  if (config.head_norms) {
    layer.push_back({"self_attn.q_norm", "attn_q_norm", {config.head_width}});
    layer.push_back({"self_attn.k_norm", "attn_k_norm", {config.head_width}});
  }
  std::vector<Part> parts{{"embed_tokens", "token_embd", {config.vocabulary, width}},
                          {"norm", "output_norm", {width}}};
  if (!config.tied) parts.push_back({"lm_head", "output", {config.vocabulary, width}});
  for (int number = 0; number < config.layers; ++number) {
    for (Part part : layer) {
      part.name = cat("layers.", number, '.', part.name);
      part.gguf_name = cat("blk.", number, '.', part.gguf_name);
      parts.push_back(std::move(part));
    }
  }
  return parts;
}

/// The tensors of all files, by the names that they have there, until the model takes them.
class Stock {
 public:
  void add(EncodedTensor tensor) {
    const std::string name = tensor.name;
    if (!tensors_.emplace(name, std::move(tensor)).second)
      refuse("there are two tensors called ", excerpt(name));
  }

  bool has(const std::string& name) const { return tensors_.contains(name); }

  const EncodedTensor& at(const std::string& name) const {
    if (!has(name)) refuse("the tensor ", excerpt(name), " is missing");
    return tensors_.at(name);
  }

  EncodedTensor take(const std::string& name, const Sizes& shape) {
    EncodedTensor tensor = at(name);
    tensors_.erase(name);
    if (tensor.shape != shape) {
      refuse("the tensor ", excerpt(name), " has the shape ", tensor.shape,
             ", but the configuration gives it ", shape);
    }
    const DType dtype = tensor.data.dtype();
    if (tensor.format.empty() && dtype != DType::f32 && dtype != DType::f16 && dtype != DType::bf16)
      refuse("the tensor ", excerpt(name), " has the type ", dtype, ", and not f32, f16 or bf16");
    return tensor;
  }

  /// Gives `checkpoint` its weights. Any tensor left over would belong to another computation.
  void hand_over(CheckpointFiles& checkpoint, const std::function<std::string(const Part&)>& stem,
                 bool interleaved = false) {
    for (const Part& part : parts_of(checkpoint.config)) {
      const auto hand = [&](const char* kind, const Sizes& shape) {
        checkpoint.weights.emplace(part.name + kind, Weight{take(stem(part) + kind, shape),
                                                            interleaved ? part.rotated_heads : 0});
      };
      hand(".weight", part.shape);
      if (part.biased) hand(".bias", {part.shape[0]});
    }
    for (const std::string& name : tensors_ | std::views::keys) {
      // Old files keep the frequencies, which `transformers` computes anew too.
      if (!name.ends_with("rotary_emb.inv_freq"))
        refuse("its configuration has no use for the tensor ", excerpt(name));
    }
    const EncodedTensor& typical = checkpoint.weights.at("layers.0.mlp.up_proj.weight").tensor;
    checkpoint.config.dtype = typical.format.empty() ? typical.data.dtype() : DType::f16;
  }

 private:
  std::map<std::string, EncodedTensor> tensors_;
};

std::shared_ptr<const File> require(const OpenFile& open, const std::string& name) {
  auto file = open(name);
  if (!file) refuse("the file ", excerpt(name), " is missing");
  return file;
}

std::set<std::string> shards_in(const Settings& index) {
  std::set<std::string> names;
  for (const std::string& key : index.entries | std::views::keys) {
    if (!key.starts_with("weight_map.")) continue;
    const std::string name = index.text(key).value_or("");
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      refuse("it names ", excerpt(name), ", which is not a file in its folder");
    names.insert(name);
  }
  if (names.empty()) refuse("it has no weight_map");
  return names;
}

std::set<std::string> find_shards(const OpenFile& open) {
  if (open("model.safetensors")) return {"model.safetensors"};
  const auto index = open("model.safetensors.index.json");
  if (!index) {
    refuse(
        "it has neither model.safetensors nor model.safetensors.index.json. If its weights are "
        "in PyTorch's files, save them again with save_pretrained");
  }
  return reading(index->name(), [&] { return shards_in(Settings::parse(index->text())); });
}

Config read_configs(const OpenFile& open) {
  const auto file = open("config.json");
  if (!file) refuse("it has no config.json. For GGUF, name the file and not its folder");
  Config config = reading(file->name(), [&] { return read_config(Settings::parse(file->text())); });
  if (const auto more = open("generation_config.json"))
    reading(more->name(), [&] { read_generation_config(Settings::parse(more->text()), config); });
  return config;
}

/// llama.cpp names the parts of a split file so.
std::string part_suffix(std::int64_t number, std::int64_t count) {
  const auto digits = [](std::int64_t value) { return cat(100'000 + value).substr(1); };
  return cat('-', digits(number + 1), "-of-", digits(count), ".gguf");
}

/// The names of all parts, given any of them.
std::vector<std::string> gguf_parts(const std::string& name, const Settings& metadata) {
  constexpr std::int64_t kMostParts = 1024;
  const std::int64_t count = metadata.integer("split.count").value_or(1);
  const std::int64_t number = metadata.integer("split.no").value_or(0);
  if (count <= 1) return {name};
  if (count > kMostParts) refuse("it is split into more parts than the limit of ", kMostParts);
  if (number < 0 || number >= count) refuse("its split.no is damaged");
  const std::string suffix = part_suffix(number, count);
  if (!name.ends_with(suffix))
    refuse("it is one of ", count, " parts, so its name must end in ", suffix);
  std::vector<std::string> names;
  while (std::ssize(names) < count)
    names.push_back(name.substr(0, name.size() - suffix.size()) +
                    part_suffix(std::ssize(names), count));
  return names;
}

/// Llama 3's scaling comes as a divisor for each frequency.
void divide_frequencies(Config& config, const EncodedTensor& divisors) {
  if (!divisors.format.empty()) refuse("the tensor ", excerpt(divisors.name), " is quantized");
  for (int i = 0; float& frequency : config.rotary_frequencies) {
    frequency /= static_cast<float>(divisors.data[i++].to_double());
    if (!std::isfinite(frequency)) refuse("the tensor ", excerpt(divisors.name), " is damaged");
  }
}

}  // namespace

CheckpointFiles read_folder(const std::string& folder, const OpenFile& open) {
  return reading(folder, [&] {
    CheckpointFiles checkpoint{read_configs(open)};
    Stock stock;
    for (const std::string& name : find_shards(open)) {
      const auto& file = checkpoint.files.emplace_back(require(open, name));
      reading(file->name(), [&] {
        for (const formats::StoredTensor& tensor : formats::read_safetensors(file))
          stock.add({tensor.name, tensor.value.sizes(), tensor.value});
      });
    }
    // A model that was saved without its head has no prefix.
    const std::string prefix = stock.has("norm.weight") ? "" : "model.";
    Config& config = checkpoint.config;
    if (config.tied && stock.has("lm_head.weight")) {
      // The one matrix may go by either name, or by both. Two that differ both count.
      EncodedTensor head = stock.take("lm_head.weight", {config.vocabulary, config.width});
      const std::string embeddings = prefix + "embed_tokens.weight";
      if (!stock.has(embeddings)) {
        head.name = embeddings;
        stock.add(head);
      } else if (formats::as_text(head.data.bytes()) !=
                 formats::as_text(stock.at(embeddings).data.bytes())) {
        config.tied = false;
        stock.add(head);
      }
      for (const auto& file : checkpoint.files) file->release(file->bytes());
    }
    stock.hand_over(checkpoint, [&](const Part& part) {
      return part.name == "lm_head" ? part.name : prefix + part.name;
    });
    return checkpoint;
  });
}

CheckpointFiles read_gguf_files(const std::string& name, const OpenFile& open) {
  const auto given = reading(excerpt(name), [&] { return require(open, name); });
  return reading(given->name(), [&] {
    CheckpointFiles checkpoint;
    Config& config = checkpoint.config;
    Stock stock;
    const formats::Gguf own = formats::read_gguf(given);
    for (const std::string& part : gguf_parts(name, own.metadata)) {
      const auto& file = checkpoint.files.emplace_back(part == name ? given : require(open, part));
      reading(file->name(), [&] {
        const formats::Gguf gguf = part == name ? own : formats::read_gguf(file);
        if (checkpoint.files.size() == 1) config = read_gguf_config(gguf.metadata);
        for (const EncodedTensor& tensor : gguf.tensors) stock.add(tensor);
      });
      file->release(file->bytes());
    }
    config.vocabulary = stock.at("token_embd.weight").shape[0];
    config.tied = !stock.has("output.weight");
    config.head_biases = config.architecture == "qwen2" || stock.has("blk.0.attn_q.bias");
    config.output_bias = stock.has("blk.0.attn_output.bias");
    config.mlp_biases = stock.has("blk.0.ffn_up.bias");
    if (stock.has("rope_freqs.weight"))
      divide_frequencies(config, stock.take("rope_freqs.weight", {config.head_width / 2}));
    stock.hand_over(checkpoint, &Part::gguf_name, !config.architecture.starts_with("qwen"));
    return checkpoint;
  });
}

}  // namespace treadle::llm
