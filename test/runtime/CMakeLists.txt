# GoogleTest is an installed package or, on a machine without one, the source
# folder that KERF_GTEST_SOURCE names.
if(KERF_GTEST_SOURCE)
  add_subdirectory(${KERF_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

# One suite, with the backend as its parameter: --gtest_filter='*/cuda'.
add_executable(kerf-op-tests GroupedGemmTest.cpp OpTest.cpp)
target_link_libraries(kerf-op-tests PRIVATE KerfBackends KerfRuntime GTest::gtest_main)
add_test(NAME runtime-ops COMMAND kerf-op-tests)

add_executable(kerf-runtime-tests
  ExecutableTest.cpp
  InitializerTest.cpp
  PiecesTest.cpp
  PlacementTest.cpp
  SafetensorsTest.cpp)
target_link_libraries(kerf-runtime-tests PRIVATE KerfRuntime GTest::gtest_main)
target_compile_options(kerf-runtime-tests PRIVATE -O0)
add_test(NAME runtime COMMAND kerf-runtime-tests)

if(TARGET KerfCpuBackend)
  add_library(KerfTestKernels MODULE TestKernels.cpp)
  target_sources(kerf-runtime-tests PRIVATE
    CollectiveTest.cpp ExecutorTest.cpp HostTest.cpp LauncherTest.cpp TensorFilesTest.cpp)
  target_link_libraries(kerf-runtime-tests PRIVATE KerfCpuBackend)
  add_dependencies(kerf-runtime-tests kerf-run KerfTestKernels)
  target_compile_definitions(kerf-runtime-tests PRIVATE
    KERF_MPIEXEC="${MPIEXEC_EXECUTABLE}"
    KERF_TEST_KERNELS="$<TARGET_FILE:KerfTestKernels>")

  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_sources(kerf-op-tests PRIVATE CpuGemmTest.cpp)
  target_link_libraries(kerf-op-tests PRIVATE OpenMP::OpenMP_CXX)

  # What processors with narrower vectors, and with no bf16, would run.
  foreach(bits_isa "256;AVX2" "128;SSE41")
    list(POP_FRONT bits_isa bits isa)
    add_test(NAME runtime-ops-${bits} COMMAND kerf-op-tests --gtest_filter=*/cpu:CpuGemm.*)
    set_tests_properties(runtime-ops-${bits} PROPERTIES ENVIRONMENT
      "KERF_MAX_VECTOR_BITS=${bits};ONEDNN_MAX_CPU_ISA=${isa}")
  endforeach()
endif()

if(TARGET KerfCudaBackend
   AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cuda/CMakeLists.txt)
  add_subdirectory(cuda)
endif()
