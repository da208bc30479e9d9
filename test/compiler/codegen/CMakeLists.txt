find_package(GTest REQUIRED)
find_program(KERF_PTXAS ptxas HINTS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)

kerf_library(KerfCodegenTesting
  Interpreter.cpp Program.cpp RandomKernels.cpp
  MLIR LINK KerfEmulatorCode KerfEmulatorThreads ${CMAKE_DL_LIBS})

add_executable(kerf-codegen-tests CodegenTest.cpp)
target_link_libraries(kerf-codegen-tests PRIVATE KerfCodegenTesting GTest::gtest_main)
target_precompile_headers(kerf-codegen-tests REUSE_FROM KerfPrecompiledMLIR)
target_compile_definitions(kerf-codegen-tests PRIVATE
  KERF_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus.mlir" KERF_PTXAS="${KERF_PTXAS}")
add_test(NAME codegen COMMAND kerf-codegen-tests)
