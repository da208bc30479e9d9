#include "compiler/import/Families.h"
#include "compiler/import/LlamaParts.h"

namespace kerf::import {

Decoder describeLlama(Config &config) {
  config.expectArchitecture({"LlamaForCausalLM", "LLaMAForCausalLM"});
  Decoder model = readLlamaFrame(config);
  GroupedAttention attention{readGroupedHeads(config, model)};
  attention.hasInputBias = attention.hasOutputBias =
      config.flag("attention_bias", false);
  GatedMlp mlp = readGatedMlp(config, model);
  mlp.hasBias = config.flag("mlp_bias", false);
  model.layer =
      preNormLayer(groupedAttention(model, attention), gatedMlp(model, mlp));
  return model;
}

} // namespace kerf::import
