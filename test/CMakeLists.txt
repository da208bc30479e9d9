find_package(GTest REQUIRED)

# The parts of the compiler that are plain C++.
add_executable(kerf-core-tests
  dialects/layout/Devices.cpp
  dialects/layout/FactorRuleTest.cpp
  dialects/layout/ReshardTest.cpp
  passes/lower/ArenaTest.cpp
  passes/planner/ArithmeticTest.cpp
  passes/planner/EliminationTest.cpp
  passes/planner/NetworkTest.cpp
  passes/prepare/RunsTest.cpp
  passes/schedule/ScheduleTest.cpp)
target_link_libraries(kerf-core-tests PRIVATE KerfPlanner KerfRuns GTest::gtest_main)
target_compile_options(kerf-core-tests PRIVATE -O1)
add_test(NAME core COMMAND kerf-core-tests)

find_program(KERF_LIT lit REQUIRED)
add_test(NAME lit COMMAND ${KERF_LIT} -v ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(lit PROPERTIES
  ENVIRONMENT KERF_BUILD=${PROJECT_BINARY_DIR}
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)

add_test(NAME reference
  COMMAND python ${PROJECT_SOURCE_DIR}/tools/reference.py --check)

add_subdirectory(compiler/codegen)
add_subdirectory(compiler/driver)
add_subdirectory(runtime)
add_subdirectory(sanitized)
add_subdirectory(emulator)
add_subdirectory(e2e)
add_subdirectory(python)
