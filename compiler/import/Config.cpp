#include "compiler/import/Config.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

namespace kerf::import {
namespace {

struct Activation {
  const char *name, *op;
};
constexpr auto kActivations = std::to_array<Activation>({
    {"gelu", "gelu"},
    {"gelu_python", "gelu"},
    {"gelu_new", "gelu_tanh"},
    {"gelu_fast", "gelu_tanh"},
    {"gelu_accurate", "gelu_tanh"},
    {"gelu_pytorch_tanh", "gelu_tanh"},
    {"gelu_python_tanh", "gelu_tanh"},
    {"relu", "relu"},
    {"sigmoid", "sigmoid"},
    {"silu", "silu"},
    {"swish", "silu"},
    {"tanh", "tanh"},
});

/// Fragments of the names of keys that describe a model's structure.
constexpr auto kStructural = std::to_array<const char *>({
    "_act",    "activation", "alibi",  "attention", "attn",     "bias",
    "clip",    "_dim",       "drop",   "emb",       "expert",   "ffn",
    "head",    "hidden",     "layer",  "logit",     "loss",     "mlp",
    "moe",     "multiplier", "norm",   "num_",      "parallel", "position",
    "quant",   "residual",   "rope",   "rotary",    "scal",     "_size",
    "softcap", "softmax",    "window",
});

} // namespace

void Config::assume(const std::string &defaults) {
  JsonObject::operator=(over(Json::parse(defaults)));
}

std::string Config::spelling(const std::string &key, const std::string &alias) {
  bool hasKey = has(key), hasAlias = !alias.empty() && has(alias);
  if (hasKey && hasAlias && json()[key] != json()[alias])
    refuse(alias,
           ", but \"" + key + "\", which means the same, is " +
               json()[key].dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 60) +
               "; keep one");
  return hasAlias ? alias : key;
}

std::string Config::activation(const std::string &key,
                               const std::string &fallback) {
  Words names;
  for (const Activation &known : kActivations)
    names.emplace_back(known.name);
  return std::ranges::find(kActivations, choice(key, names, fallback),
                           &Activation::name)
      ->op;
}

void Config::expectArchitecture(const Words &classes) {
  for (const std::string &name : texts("architectures"))
    if (std::ranges::count(classes, name) == 0)
      refuse("architectures", ", which is not supported; Kerf supports " +
                                  classes.front() + kExportAdvice);
}

void Config::expectFlag(const std::string &key, bool supported) {
  if (flag(key, supported) != supported)
    refuse(key, std::string(", which is not supported; Kerf supports ") +
                    (supported ? "true" : "false"));
}

void Config::expectMultiple(const std::string &key,
                            const std::string &divisorKey) {
  int64_t divisor = size(divisorKey, 1);
  if (size(key) % divisor != 0)
    refuse(key, ", but needs a multiple of \"" + divisorKey + "\", which is " +
                    std::to_string(divisor));
}

void Config::ignore(const Words &keys) {
  for (const std::string &key : keys)
    has(key);
}

double Config::dropoutRate(const std::string &key, double fallback) {
  double rate = number(key, 0, 1, fallback);
  if (rate > 0)
    dropout.push_back(key);
  return rate;
}

std::optional<int64_t> Config::paddingToken() {
  if (!has("pad_token_id"))
    return std::nullopt;
  // As in Python, a negative index counts from the end.
  int64_t words = size("vocab_size");
  return (integer("pad_token_id", -words, words - 1) + words) % words;
}

void Config::refuseUnreadStructure() {
  expectFlag("is_causal", true);
  expectFlag("is_encoder_decoder", false);
  auto isUnread = [unread = unreadKeys()](const char *key) {
    return std::ranges::count(unread, key) > 0;
  };
  if (isUnread("auto_map") && !isOff("auto_map"))
    refuse("auto_map", std::string(", so the model has code of its own, which "
                                   "Kerf cannot read") +
                           kExportAdvice);
  if (isUnread("layer_types"))
    for (const std::string &type : texts("layer_types"))
      if (type != "full_attention")
        refuse("layer_types",
               ", which is not supported; Kerf supports full_attention");

  // How transformers runs a model or generates text, not what the model
  // computes.
  ignore({"attn_implementation", "chunk_size_feed_forward",
          "encoder_no_repeat_ngram_size", "no_repeat_ngram_size",
          "num_beam_groups", "num_beams", "num_labels", "num_return_sequences",
          "output_attentions", "output_hidden_states"});
  for (const std::string &key : unreadKeys()) {
    bool isStructural =
        std::ranges::any_of(kStructural, [&](const char *fragment) {
          return key.find(fragment) != std::string::npos;
        });
    if (isStructural && !key.starts_with('_') && !isOff(key))
      refuse(key, ", which Kerf does not support for " + text("model_type") +
                      "; remove it if the model does not depend on it");
  }
}

} // namespace kerf::import
