kerf_library(KerfGraphBuilder GraphBuilder.cpp MLIR LINK KerfGraphDialect)

kerf_library(KerfImport UNOPTIMISED
  Config.cpp Decoder.cpp Layer.cpp LlamaParts.cpp Model.cpp ModelText.cpp Rope.cpp
  Gemma2.cpp Gpt2.cpp GptNeoX.cpp Llama.cpp Mistral.cpp Opt.cpp Phi3.cpp Qwen.cpp
  DeepSeekV3.cpp Experts.cpp Mixtral.cpp Qwen3Moe.cpp
  LINK KerfPlannerInputs)
target_link_libraries(KerfImport PRIVATE $<LINK_ONLY:KerfGraphBuilder>)
kerf_embed(KerfImport ${CMAKE_CURRENT_SOURCE_DIR}/BuiltIn.json)
