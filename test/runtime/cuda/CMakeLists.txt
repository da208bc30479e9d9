# Tests that need a GPU skip themselves where there is none.

add_executable(kerf-cuda-tests
  CudnnCallsTest.cpp DeviceTest.cpp SetupTest.cpp TiledAttentionTest.cpp)
target_link_libraries(kerf-cuda-tests PRIVATE
  KerfCuda KerfCudaBackend KerfFormat GTest::gtest_main)
set_source_files_properties(TiledAttentionTest.cpp PROPERTIES
  COMPILE_OPTIONS -Wno-unknown-pragmas)
add_test(NAME runtime-cuda COMMAND kerf-cuda-tests)

add_executable(kerf-cuda-option-tests TiledAttentionTest.cpp)
target_compile_definitions(kerf-cuda-option-tests PRIVATE KERF_WITH_OPTIONS)
target_link_libraries(kerf-cuda-option-tests PRIVATE KerfFormat GTest::gtest_main)
add_test(NAME runtime-cuda-options COMMAND kerf-cuda-option-tests)

# A program of its own, because a process that has started CUDA cannot fork.
add_executable(kerf-nccl-tests NcclTest.cpp)
target_link_libraries(kerf-nccl-tests PRIVATE KerfCudaBackend GTest::gtest_main)
add_test(NAME runtime-nccl COMMAND kerf-nccl-tests)
