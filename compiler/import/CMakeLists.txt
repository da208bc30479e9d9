kerf_library(KerfGraphBuilder GraphBuilder.cpp MLIR LINK KerfGraphDialect)

kerf_library(KerfImport Config.cpp Decoder.cpp Gpt2.cpp Llama.cpp Model.cpp Rope.cpp
  LINK KerfPlannerInputs)
target_link_libraries(KerfImport PRIVATE KerfGraphBuilder)
kerf_embed(KerfImport ${CMAKE_CURRENT_SOURCE_DIR}/BuiltIn.json)
target_compile_options(KerfImport PRIVATE -O0)
