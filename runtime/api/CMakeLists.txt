# libkerf.so, the runtime behind its C API.
add_library(KerfApi SHARED Api.cpp Guest.cpp Session.cpp)
target_link_libraries(KerfApi PRIVATE KerfRuntime KerfBackends)
if(TARGET KerfCpuBackend)
  set(MPI_CXX_SKIP_MPICXX TRUE)
  find_package(MPI REQUIRED COMPONENTS CXX)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_link_libraries(KerfApi PRIVATE MPI::MPI_CXX OpenMP::OpenMP_CXX)
endif()
target_compile_options(KerfApi PRIVATE -O1)
target_include_directories(KerfApi INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> $<INSTALL_INTERFACE:include>)
# It shares a process with other C++ libraries, and shows them only the API. A
# handler for the process's exit must not be unloaded.
target_link_options(KerfApi PRIVATE LINKER:--no-undefined LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
set_target_properties(KerfApi PROPERTIES OUTPUT_NAME kerf EXPORT_NAME Runtime
  PUBLIC_HEADER kerf.h LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
kerf_install(KerfApi)
