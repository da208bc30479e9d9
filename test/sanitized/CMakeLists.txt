# The runtime under AddressSanitizer and UndefinedBehaviorSanitizer, and the
# fuzzer of Kerf's own readers; see docs/formats.md.
#
# Only the code under test is compiled again, mostly without optimising. The tests' own
# objects, and whatever is left out here, come from the ordinary build.

if(NOT (CMAKE_CXX_COMPILER_ID STREQUAL Clang AND TARGET KerfCpuBackend))
  message(STATUS "No sanitised tests: they need Clang and the CPU backend")
  return()
endif()

set(sources
  ${PROJECT_SOURCE_DIR}/passes/planner/Layout.cpp
  ${PROJECT_SOURCE_DIR}/passes/planner/input/Words.cpp)
foreach(library KerfFormat KerfRuntime KerfCpuBackend)
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(files ${library} SOURCES)
  list(TRANSFORM files PREPEND ${folder}/)
  list(APPEND sources ${files})
endforeach()
# The first is all CLI11, and no test of the runtime reaches the others.
list(FILTER sources EXCLUDE REGEX "/RunOptions.cpp$|/measure/")

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_library(KerfSanitized OBJECT ${sources})
target_compile_options(KerfSanitized PRIVATE
  -O0 -gline-tables-only ${sanitizers} -fsanitize=fuzzer-no-link
  "SHELL:-Xclang -fno-pch-timestamp")
target_compile_definitions(KerfSanitized PRIVATE
  $<TARGET_PROPERTY:KerfRuntime,COMPILE_DEFINITIONS> _GLIBCXX_ASSERTIONS)
target_precompile_headers(KerfSanitized PRIVATE
  <algorithm> <chrono> <condition_variable> <deque> <filesystem> <fstream> <functional>
  <random> <set> <sstream> <thread> <variant> <nlohmann/json.hpp>)
# Reading JSON is most of what the tests and the fuzzer do.
set_source_files_properties(${PROJECT_SOURCE_DIR}/runtime/format/ManifestJson.cpp
  PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
set_target_properties(KerfSanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
set(MPI_CXX_SKIP_MPICXX TRUE)
find_package(MPI QUIET REQUIRED COMPONENTS CXX)
find_package(OpenMP QUIET REQUIRED COMPONENTS CXX)
target_include_directories(KerfSanitized SYSTEM PRIVATE ${KERF_DNNL_INCLUDE})
target_link_libraries(KerfSanitized
  PRIVATE KerfFormat MPI::MPI_CXX OpenMP::OpenMP_CXX
  INTERFACE KerfRuntime KerfBackends KerfLayout KerfSchedule)
target_link_options(KerfSanitized INTERFACE ${sanitizers})

# They lie side by side, since the launcher starts the kerf-run that is beside it.
foreach(program kerf-run kerf-runtime-tests kerf-op-tests)
  add_executable(${program}-sanitized $<TARGET_OBJECTS:${program}>)
  set_target_properties(${program}-sanitized PROPERTIES
    OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${program}-sanitized PRIVATE KerfSanitized GTest::gtest_main)
endforeach()
add_dependencies(kerf-runtime-tests-sanitized kerf-run-sanitized KerfTestKernels)

add_executable(kerf-fuzz Fuzz.cpp)
target_link_libraries(kerf-fuzz PRIVATE KerfSanitized)
target_compile_options(kerf-fuzz PRIVATE -O0 ${sanitizers})
target_link_options(kerf-fuzz PRIVATE -fsanitize=fuzzer)

# CUDA's tests run in the ordinary build.
add_test(NAME sanitized-runtime COMMAND kerf-runtime-tests-sanitized --gtest_filter=-*/cuda)
add_test(NAME sanitized-ops COMMAND kerf-op-tests-sanitized --gtest_filter=*/cpu:CpuGemm.*)
# Open MPI frees little of what it allocates. It and UCX rewrite the code of
# mmap, which here is the sanitizer's.
set_tests_properties(sanitized-runtime sanitized-ops PROPERTIES
  ENVIRONMENT "ASAN_OPTIONS=detect_leaks=0;UBSAN_OPTIONS=print_stacktrace=1;OMPI_MCA_memory=^patcher;UCX_MEM_EVENTS=no")

# Each runs its seeds, and then a fixed number of changes to them.
foreach(reader_runs "safetensors;1000" "npy;5000" "manifest;150" "layout;1000")
  list(POP_FRONT reader_runs reader runs)
  set(seeds ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${reader})
  file(GLOB files CONFIGURE_DEPENDS ${seeds}/*)
  list(JOIN files "," files)
  add_test(NAME fuzz-${reader}
    COMMAND kerf-fuzz --reader=${reader} -seed=1 -runs=${runs} -verbosity=0 -seed_inputs=${files})
endforeach()
