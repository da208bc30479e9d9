find_package(GTest REQUIRED)

add_executable(kerf-driver-tests DifferenceTest.cpp)
target_link_libraries(kerf-driver-tests PRIVATE KerfSamples GTest::gtest_main)
add_test(NAME driver COMMAND kerf-driver-tests)
