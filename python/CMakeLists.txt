find_package(Python 3.12 REQUIRED
  COMPONENTS Interpreter Development.Module Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind REQUIRED CONFIG)

# It lies beside libkerf.so, where kerf/installation.py finds it.
nanobind_add_module(KerfBinding STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS Binding.cpp)
target_link_libraries(KerfBinding PRIVATE KerfApi)
set_target_properties(KerfBinding PROPERTIES
  OUTPUT_NAME _kerf LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# A step passes a few pointers through it, which is not worth optimising.
target_compile_options(KerfBinding PRIVATE -O0)
target_compile_options(nanobind-static-abi3 PRIVATE -O0)
add_dependencies(tools KerfBinding)
kerf_install(KerfBinding)

# A wheel has the package already, and the Native component inside it.
install(DIRECTORY kerf
  DESTINATION lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages
  COMPONENT Python PATTERN __pycache__ EXCLUDE)
