#include "llm/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <numbers>

namespace treadle::llm {
namespace {

using formats::excerpt;
using formats::refuse;
using formats::Settings;

constexpr std::int64_t kLargestSize = 1 << 24;
constexpr std::int64_t kMostLayers = 1024;
constexpr std::int64_t kMostHeads = 4096;
constexpr std::int64_t kWidestHead = 4096;
constexpr std::int64_t kGreatestContext = 1 << 30;

/// The settings whose names start with a prefix.
class Section {
 public:
  Section(const Settings& settings, std::string prefix)
      : settings_(settings), prefix_(std::move(prefix)) {}

  std::string key(std::string_view name) const { return cat(prefix_, name); }
  bool has(std::string_view name) const { return settings_.find(key(name)) != nullptr; }
  std::optional<std::string> text(std::string_view name) const { return settings_.text(key(name)); }
  bool flag(std::string_view name, bool otherwise = false) const {
    return settings_.flag(key(name)).value_or(otherwise);
  }

  std::int64_t size(std::string_view name, std::int64_t most,
                    std::optional<std::int64_t> otherwise = {}) const {
    const std::int64_t value = required(name, settings_.integer(key(name)), otherwise);
    if (value < 1 || value > most)
      refuse(key(name), " is ", value, ", but must be from 1 to the limit of ", most);
    return value;
  }

  double positive(std::string_view name, std::optional<double> otherwise = {}) const {
    const double value = required(name, settings_.number(key(name)), otherwise);
    if (!std::isnormal(static_cast<float>(value)) || value < 0)
      refuse(key(name), " is ", value, ", but must be a positive number");
    return value;
  }

  [[noreturn]] void lacks(std::string_view name) const {
    refuse("Treadle does not implement ", key(name), " = ",
           to_string(*settings_.find(key(name))).substr(0, 100), ", which would change the result");
  }

  /// Refuses those of `names` that are there, unless they have the `harmless` value.
  void allow_only(double harmless, std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
      if (settings_.number(key(name)).value_or(harmless) != harmless) lacks(name);
    }
  }

 private:
  template <class T>
  T required(std::string_view name, std::optional<T> value, std::optional<T> otherwise) const {
    if (value) return *value;
    if (!otherwise) refuse("it has no ", key(name));
    return *otherwise;
  }

  const Settings& settings_;
  std::string prefix_;
};

Config of_architecture(const Settings& settings, std::string_view key) {
  constexpr std::array<std::string_view, 4> kKnown{"llama", "mistral", "qwen2", "qwen3"};
  const auto name = settings.text(key);
  if (!name) refuse("it has no ", key);
  if (std::ranges::count(kKnown, *name) == 0)
    refuse("the architecture ", excerpt(*name), " is unknown. Treadle has ", join(kKnown, ", "));
  return {.architecture = *name, .head_norms = name == "qwen3"};
}

/// Makes the unscaled frequencies, with the roundings of `transformers`.
void lay_out_heads(Config& config, double base) {
  if (config.heads % config.key_heads != 0)
    refuse("its ", config.heads, " heads cannot share ", config.key_heads, " heads of keys evenly");
  if (config.head_width % 2 != 0)
    refuse("its heads are ", config.head_width, " wide, but are rotated in pairs");
  if (base <= 1) refuse("the base of its rotary frequencies is ", base, ", but must be above 1");
  for (std::int64_t i = 0; i < config.head_width; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(config.head_width);
    config.rotary_frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
}

/// Divides each frequency by `factor`, to the degree from 0 to 1 that `share` gives for its number.
void stretch(Config& config, double factor, const auto& share) {
  for (int i = 0; float& frequency : config.rotary_frequencies) {
    const double degree = std::clamp<double>(share(i++), 0, 1);
    frequency = static_cast<float>(frequency * (1 - degree + degree / factor));
  }
}

void stretch_evenly(Config& config, double factor) {
  stretch(config, factor, [](int) { return 1; });
}

/// Waves that turn fewer than `slow` times over the `original` context are stretched fully, and
/// those that turn more than `fast` times not at all.
struct Stretching {
  double factor;
  double original;
  double slow;
  double fast;
};

void stretch_as_llama3(Config& config, const Stretching& by) {
  if (by.fast <= by.slow) refuse("its high_freq_factor must be above its low_freq_factor");
  stretch(config, by.factor, [&](int i) {
    const double turns = by.original * config.rotary_frequencies[i] / (2 * std::numbers::pi);
    return (by.fast - turns) / (by.fast - by.slow);
  });
}

void stretch_as_yarn(Config& config, const Stretching& by, double base, bool whole = true) {
  const auto width = static_cast<double>(config.head_width);
  const auto number_of = [&](double turns) {
    return width / 2 * std::log(by.original / (turns * 2 * std::numbers::pi)) / std::log(base);
  };
  const double first = std::max(whole ? std::floor(number_of(by.fast)) : number_of(by.fast), 0.0);
  const double last =
      std::min(whole ? std::ceil(number_of(by.slow)) : number_of(by.slow), width - 1);
  stretch(config, by.factor,
          [&](int i) { return (i - first) / (last == first ? 0.001 : last - first); });
  config.rotary_gain = static_cast<float>(1 + 0.1 * std::log(std::max(by.factor, 1.0)));
}

/// Older files have rope_theta and rope_scaling, and newer ones rope_parameters. Users add the
/// former's scaling to the latter.
void read_rotary(const Settings& settings, Config& config) {
  const Section top(settings, "");
  const Section older(settings, "rope_scaling.");
  const Section newer(settings, "rope_parameters.");
  // An object's own name is not among the settings.
  for (const char* name : {"rope_scaling", "rope_parameters"}) {
    if (top.has(name)) top.lacks(name);
  }
  const Section& rope =
      older.has("type") || older.has("rope_type") || older.has("factor") ? older : newer;
  const double base =
      rope.positive("rope_theta", newer.positive("rope_theta", top.positive("rope_theta", 10'000)));
  lay_out_heads(config, base);
  for (const Section& section : {top, older, newer})
    section.allow_only(1, {"partial_rotary_factor"});
  for (const char* name : {"full_attention.rope_type", "sliding_attention.rope_type"}) {
    if (rope.has(name)) rope.lacks(name);
  }

  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key).value_or("default");
  if (!rope.has(type_key)) rope.allow_only(1, {"factor"});
  rope.allow_only(1, {"alpha"});
  // Dynamic scaling begins only past the context.
  if (type == "default" || type == "dynamic") return;
  if (type == "linear") return stretch_evenly(config, rope.positive("factor"));
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const auto context = static_cast<double>(config.context);
  const double original = top.positive(kOriginal, rope.positive(kOriginal, context));
  if (type == "llama3") {
    return stretch_as_llama3(config,
                             {rope.positive("factor"), original, rope.positive("low_freq_factor"),
                              rope.positive("high_freq_factor")});
  }
  if (type != "yarn") rope.lacks(type_key);
  if (rope.has("mscale") && rope.has("mscale_all_dim")) rope.lacks("mscale");
  const Stretching by{rope.positive("factor", context / original), original,
                      rope.positive("beta_slow", 1), rope.positive("beta_fast", 32)};
  stretch_as_yarn(config, by, base, rope.flag("truncate", /*otherwise=*/true));
  config.rotary_gain = static_cast<float>(rope.positive("attention_factor", config.rotary_gain));
  // Qwen's cards tell users to add the scaling, and to leave the context as it is.
  const double stretched = std::min<double>(original * by.factor, kGreatestContext);
  config.context = std::max(config.context, static_cast<std::int64_t>(stretched));
}

void read_windows(const Settings& settings, Config& config) {
  const Section top(settings, "");
  const bool is_qwen = config.architecture.starts_with("qwen");
  const bool slides = is_qwen ? top.flag("use_sliding_window") : config.architecture == "mistral";
  // A null turns the window off, and no setting at all means the default.
  const bool is_null = settings.entries.contains("sliding_window") && !top.has("sliding_window");
  const std::int64_t window =
      slides && !is_null ? top.size("sliding_window", kGreatestContext, 4096) : 0;
  const std::int64_t first = is_qwen ? settings.integer("max_window_layers").value_or(28) : 0;
  const std::vector<std::string> types = settings.texts("layer_types");
  if (!types.empty() && std::ssize(types) != config.layers)
    refuse("it has ", types.size(), " layer_types for ", config.layers, " layers");
  for (int layer = 0; layer < config.layers; ++layer) {
    const bool windowed = types.empty() ? layer >= first : types[layer] == "sliding_attention";
    if (!types.empty() && (windowed ? !slides : types[layer] != "full_attention"))
      top.lacks("layer_types");
    config.windows.push_back(windowed ? window : 0);
  }
}

std::vector<std::int64_t> token_ids(const Settings& settings, const std::string& key) {
  std::vector<std::int64_t> tokens = settings.integers(key);
  // Some files say "none" so.
  std::erase(tokens, -1);
  for (const std::int64_t token : tokens) {
    if (token < 0 || token >= kLargestSize) refuse(key, " has ", token, ", which is no token's id");
  }
  return tokens;
}

void read_start_token(const Settings& settings, const std::string& key, Config& config) {
  if (const auto tokens = token_ids(settings, key); !tokens.empty()) config.start_token = tokens[0];
}

void add_stop_tokens(const Settings& settings, const std::string& key, Config& config) {
  for (const std::int64_t token : token_ids(settings, key)) config.stop_tokens.push_back(token);
  std::ranges::sort(config.stop_tokens);
  const auto repeated = std::ranges::unique(config.stop_tokens);
  config.stop_tokens.erase(repeated.begin(), repeated.end());
}

void read_gguf_rotary(const Section& rope, Config& config) {
  const double base = rope.positive("freq_base", 10'000);
  lay_out_heads(config, base);
  rope.allow_only(static_cast<double>(config.head_width), {"dimension_count"});
  rope.allow_only(1, {"scaling.attn_factor", "scaling.yarn_attn_factor"});
  rope.allow_only(0, {"scaling.yarn_log_multiplier", "scaling.alpha"});
  const std::string type = rope.text("scaling.type").value_or("linear");
  if (type == "none") return;
  const double factor = rope.positive("scaling.factor", rope.positive("scale_linear", 1));
  if (type == "linear") return stretch_evenly(config, factor);
  if (type != "yarn") rope.lacks("scaling.type");
  rope.allow_only(1, {"scaling.yarn_ext_factor"});
  stretch_as_yarn(
      config,
      {factor,
       rope.positive("scaling.original_context_length", static_cast<double>(config.context)),
       rope.positive("scaling.yarn_beta_slow", 1), rope.positive("scaling.yarn_beta_fast", 32)},
      base);
}

}  // namespace

Config read_config(const Settings& settings) {
  const Section top(settings, "");
  Config config = of_architecture(settings, "model_type");
  for (const std::string& name : settings.texts("architectures")) {
    if (name.find("For") != std::string::npos && !name.ends_with("ForCausalLM"))
      top.lacks("architectures");
  }
  for (const char* name : {"quantization_config.quant_method", "quantization_config.bits"}) {
    if (top.has(name)) top.lacks(name);
  }
  const std::string activation = top.text("hidden_act").value_or("silu");
  if (activation != "silu" && activation != "swish") top.lacks("hidden_act");
  if (top.flag("rope_interleaved")) top.lacks("rope_interleaved");
  if (!top.flag("is_causal", /*otherwise=*/true)) top.lacks("is_causal");

  const std::string& family = config.architecture;
  config.vocabulary = top.size("vocab_size", kLargestSize);
  config.context = top.size("max_position_embeddings", kGreatestContext,
                            family == "llama" ? 2048 : (family == "mistral" ? 131'072 : 32'768));
  config.layers = top.size("num_hidden_layers", kMostLayers);
  config.width = top.size("hidden_size", kLargestSize);
  config.mlp_width = top.size("intermediate_size", kLargestSize);
  config.heads = top.size("num_attention_heads", kMostHeads);
  config.key_heads = top.size("num_key_value_heads", kMostHeads, config.heads);
  config.head_width =
      top.size("head_dim", kWidestHead, family == "qwen3" ? 128 : config.width / config.heads);
  config.norm_epsilon = static_cast<float>(top.positive("rms_norm_eps", 1e-6));
  config.tied = top.flag("tie_word_embeddings");
  config.output_bias = (family == "llama" || family == "qwen3") && top.flag("attention_bias");
  config.head_biases = config.output_bias || family == "qwen2";
  config.mlp_biases = family == "llama" && top.flag("mlp_bias");
  read_rotary(settings, config);
  read_windows(settings, config);
  read_generation_config(settings, config);
  return config;
}

void read_generation_config(const Settings& settings, Config& config) {
  read_start_token(settings, "bos_token_id", config);
  if (settings.find("eos_token_id") != nullptr) config.stop_tokens.clear();
  add_stop_tokens(settings, "eos_token_id", config);
}

Config read_gguf_config(const Settings& metadata) {
  const Section general(metadata, "general.");
  Config config = of_architecture(metadata, "general.architecture");
  if (general.text("type").value_or("model") != "model") general.lacks("type");
  const Section model(metadata, config.architecture + '.');
  const Section attention(metadata, model.key("attention."));
  model.allow_only(
      0, {"expert_count", "pooling_type", "attn_logit_softcapping", "final_logit_softcapping",
          "logit_scale", "residual_scale", "embedding_scale"});
  attention.allow_only(0, {"max_alibi_bias", "clamp_kqv", "scale", "sliding_window_pattern"});
  if (!attention.flag("causal", /*otherwise=*/true)) attention.lacks("causal");

  config.context = model.size("context_length", kGreatestContext);
  config.layers = model.size("block_count", kMostLayers);
  config.width = model.size("embedding_length", kLargestSize);
  config.mlp_width = model.size("feed_forward_length", kLargestSize);
  config.heads = attention.size("head_count", kMostHeads);
  config.key_heads = attention.size("head_count_kv", kMostHeads, config.heads);
  config.head_width = attention.size("key_length", kWidestHead, config.width / config.heads);
  attention.allow_only(static_cast<double>(config.head_width), {"value_length"});
  config.norm_epsilon = static_cast<float>(attention.positive("layer_norm_rms_epsilon"));
  const bool slides = metadata.integer(attention.key("sliding_window")).value_or(0) != 0;
  config.windows.assign(config.layers,
                        slides ? attention.size("sliding_window", kGreatestContext) : 0);
  read_gguf_rotary({metadata, model.key("rope.")}, config);

  read_start_token(metadata, "tokenizer.ggml.bos_token_id", config);
  for (const char* kind : {"eos", "eot", "eom"})
    add_stop_tokens(metadata, cat("tokenizer.ggml.", kind, "_token_id"), config);
  return config;
}

}  // namespace treadle::llm
