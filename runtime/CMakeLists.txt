# The runtime has no LLVM in it and also builds alone, as cluster nodes need:
#
#   cmake -S runtime -B build [-DCMAKE_INCLUDE_PATH=headers] [-DBUILD_TESTING=ON]
#
# Each backend is built if its libraries are found.

cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(KerfRuntime LANGUAGES C CXX)
  set(KERF_RUNTIME_ALONE TRUE)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_STANDARD_REQUIRED ON)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  add_compile_options(-Wall)
endif()
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH KERF_ROOT)
include(${KERF_ROOT}/cmake/KerfInstall.cmake)

# They also make up the shared library of the C API.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# These are used as headers only, so a folder that holds them is enough.
find_path(KERF_JSON_INCLUDE nlohmann/json.hpp REQUIRED)
find_path(KERF_CLI11_INCLUDE CLI/CLI.hpp REQUIRED)
find_path(KERF_XXHASH_INCLUDE xxhash.h REQUIRED)
find_package(Threads REQUIRED)

add_library(KerfFormat STATIC
  format/Elements.cpp
  format/Executable.cpp
  format/ManifestJson.cpp
  format/MappedFile.cpp
  format/Npy.cpp
  format/PendingFile.cpp
  format/Pieces.cpp
  format/Placement.cpp
  format/Safetensors.cpp
  format/TraceFile.cpp
  format/Validate.cpp)
target_include_directories(KerfFormat PUBLIC ${KERF_ROOT})
target_include_directories(KerfFormat SYSTEM PUBLIC
  ${KERF_JSON_INCLUDE} ${KERF_CLI11_INCLUDE} ${KERF_XXHASH_INCLUDE})

# Everything above the backend interface. It links no backend, so that `kerf`
# can check and launch a run without loading their libraries.
add_library(KerfRuntime STATIC
  Agreement.cpp
  Arena.cpp
  Checkpoint.cpp
  CommandLabel.cpp
  Executor.cpp
  FileChecksum.cpp
  GroupedGemm.cpp
  Initializer.cpp
  Inputs.cpp
  Job.cpp
  Launcher.cpp
  Lifeline.cpp
  LoadedRank.cpp
  LocalRanks.cpp
  OptimizerState.cpp
  Process.cpp
  Profile.cpp
  Progress.cpp
  Rank.cpp
  Results.cpp
  RowExchange.cpp
  RunOptions.cpp
  Settings.cpp
  SharedWriter.cpp
  StopRequest.cpp
  Tokens.cpp
  Trace.cpp
  Weights.cpp
  World.cpp
  measure/Measure.cpp
  measure/Stopwatch.cpp)
target_link_libraries(KerfRuntime PUBLIC KerfFormat Threads::Threads)
# Optimising these would take far longer than they ever run.
set_source_files_properties(Progress.cpp RunOptions.cpp ${KERF_ROOT}/tools/kerf-run.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(format/ManifestJson.cpp format/Safetensors.cpp format/TraceFile.cpp
  format/Validate.cpp Weights.cpp measure/Measure.cpp PROPERTIES COMPILE_OPTIONS -O1)

option(KERF_WITH_CPU "Build the CPU backend if its libraries are found" ON)
option(KERF_WITH_CUDA "Build the CUDA backend if its libraries are found" ON)
if(KERF_WITH_CPU)
  add_subdirectory(cpu)
endif()
if(KERF_WITH_CUDA AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cuda/CMakeLists.txt)
  add_subdirectory(cuda)
endif()

add_library(KerfBackends STATIC Backend.cpp)
target_link_libraries(KerfBackends PUBLIC KerfFormat)
foreach(backend Cpu Cuda)
  if(TARGET Kerf${backend}Backend)
    string(TOUPPER ${backend} name)
    target_link_libraries(KerfBackends PUBLIC Kerf${backend}Backend)
    target_compile_definitions(KerfBackends PUBLIC KERF_HAS_${name})
  endif()
endforeach()

add_executable(kerf-run ${KERF_ROOT}/tools/kerf-run.cpp)
target_link_libraries(kerf-run PRIVATE KerfRuntime KerfBackends)
target_compile_definitions(kerf-run PRIVATE KERF_VERSION="${KERF_VERSION}")

add_subdirectory(api)
kerf_install(kerf-run)

if(KERF_RUNTIME_ALONE AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(${KERF_ROOT}/test/runtime test)
endif()
