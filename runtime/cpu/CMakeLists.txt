set(MPI_CXX_SKIP_MPICXX TRUE)
find_package(MPI QUIET COMPONENTS CXX)
find_package(OpenMP QUIET COMPONENTS CXX)
find_path(KERF_DNNL_INCLUDE oneapi/dnnl/dnnl.hpp)
find_library(KERF_DNNL_LIBRARY dnnl)
if(NOT (MPI_FOUND AND OpenMP_FOUND AND KERF_DNNL_INCLUDE AND KERF_DNNL_LIBRARY))
  message(STATUS "No CPU backend: it needs oneDNN, OpenMP and Open MPI")
  return()
endif()

add_library(KerfCpuBackend STATIC
  Attention.cpp
  BlockedGemm.cpp
  Communicator.cpp
  CpuBackend.cpp
  FreeMemory.cpp
  Heartbeat.cpp
  Kernels.cpp
  LaneThread.cpp
  Matrix.cpp
  Memory.cpp
  Mpi.cpp
  NativeGemm.cpp
  Panels.cpp
  Tiles.cpp)
target_include_directories(KerfCpuBackend SYSTEM PRIVATE ${KERF_DNNL_INCLUDE})
target_link_libraries(KerfCpuBackend
  PUBLIC KerfFormat
  PRIVATE ${KERF_DNNL_LIBRARY} MPI::MPI_CXX OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_compile_definitions(KerfRuntime PRIVATE
  KERF_MPIEXEC="${MPIEXEC_EXECUTABLE}")
