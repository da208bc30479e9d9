find_program(KERF_PYTEST pytest REQUIRED)

# One test for each file, so that they run side by side.
file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file ${files})
  cmake_path(GET file STEM name)
  add_test(NAME ${name} COMMAND ${KERF_PYTEST} -q ${file}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # The largest start first.
  set_tests_properties(${name} PROPERTIES COST 1
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endforeach()
set_tests_properties(test_real_models test_schemes test_tiny_models
  PROPERTIES COST 2)
