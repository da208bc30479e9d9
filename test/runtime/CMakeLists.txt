# GoogleTest is an installed package or, on a machine without one, the source
# folder that KERF_GTEST_SOURCE names.
if(KERF_GTEST_SOURCE)
  add_subdirectory(${KERF_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

# One suite, with the backend as its parameter: --gtest_filter='*/cuda'.
add_executable(kerf-op-tests OpTest.cpp)
target_link_libraries(kerf-op-tests PRIVATE KerfBackends GTest::gtest_main)
add_test(NAME runtime-ops COMMAND kerf-op-tests)

if(TARGET KerfCudaBackend
   AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cuda/CMakeLists.txt)
  add_subdirectory(cuda)
endif()
