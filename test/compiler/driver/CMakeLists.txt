find_package(GTest REQUIRED)

add_executable(kerf-driver-tests DifferenceTest.cpp SearchTest.cpp)
target_link_libraries(kerf-driver-tests PRIVATE KerfDriver KerfSamples GTest::gtest_main)
target_compile_options(kerf-driver-tests PRIVATE -O1)
add_test(NAME driver COMMAND kerf-driver-tests)
