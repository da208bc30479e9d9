kerf_library(KerfCompilation Compilation.cpp MLIR LINK KerfImport KerfPasses KerfEmit)

kerf_library(KerfDriver
  Calibration.cpp
  Collective.cpp
  CommandLine.cpp
  Commands.cpp
  Console.cpp
  ExpertSearch.cpp
  PlanFile.cpp
  Planning.cpp
  Request.cpp
  ScratchFolder.cpp
  Verify.cpp
  LINK KerfCalibrate KerfImport KerfReport KerfRuntime KerfSamples)
target_link_libraries(KerfDriver PRIVATE KerfCompilation)
target_compile_definitions(KerfDriver PRIVATE KERF_VERSION="${PROJECT_VERSION}")
# Optimising CLI11 and the JSON library would take far longer than they ever run.
target_compile_options(KerfDriver PRIVATE -O0)

# These touch every element of a model.
kerf_library(KerfSamples Difference.cpp Samples.cpp LINK KerfFormat)
