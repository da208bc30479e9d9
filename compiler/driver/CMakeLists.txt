kerf_library(KerfCompilation Compilation.cpp DIALECTS LINK KerfImport KerfPasses KerfEmit)

kerf_library(KerfDriver UNOPTIMISED
  Calibration.cpp
  Collective.cpp
  CommandLine.cpp
  Commands.cpp
  Console.cpp
  ExpertSearch.cpp
  Export.cpp
  PlanFile.cpp
  Planning.cpp
  Questions.cpp
  Request.cpp
  ScratchFolder.cpp
  Survey.cpp
  Verify.cpp
  LINK KerfCalibrate KerfExport KerfImport KerfPage KerfRuntime KerfSamples)
target_link_libraries(KerfDriver PRIVATE $<LINK_ONLY:KerfCompilation>)
target_compile_definitions(KerfDriver PRIVATE KERF_VERSION="${KERF_VERSION}")

# These touch every element of a model.
kerf_library(KerfSamples Difference.cpp Samples.cpp LINK KerfFormat)
