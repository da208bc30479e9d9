# Tests that need a GPU skip themselves where there is none. test/emulator runs
# them again in the emulator.

add_executable(kerf-cuda-tests CudnnCallsTest.cpp DeviceTest.cpp SetupTest.cpp)
target_link_libraries(kerf-cuda-tests PRIVATE
  KerfCuda KerfCudaBackend KerfFormat GTest::gtest_main)
add_test(NAME runtime-cuda COMMAND kerf-cuda-tests)

# A program of its own, because a process that has started CUDA cannot fork.
add_executable(kerf-nccl-tests NcclTest.cpp)
target_link_libraries(kerf-nccl-tests PRIVATE KerfCudaBackend GTest::gtest_main)
add_test(NAME runtime-nccl COMMAND kerf-nccl-tests)
