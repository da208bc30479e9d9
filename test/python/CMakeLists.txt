find_program(KERF_PYTEST pytest REQUIRED)

# One process, since importing and warming up torch.export takes seconds. It starts first.
add_test(NAME python COMMAND ${KERF_PYTEST} -q ${CMAKE_CURRENT_SOURCE_DIR}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(python PROPERTIES COST 3
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
