# No CUDA compiler runs here: the driver compiles an executable's PTX, and NVRTC
# the attention kernels, for whichever GPU they meet.

# A library may be in a toolkit, or in a folder of CMAKE_PREFIX_PATH such as one
# of NVIDIA's Python packages, which FindCUDAToolkit does not know.
set(toolkits ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} $ENV{CUDA_HOME})
find_program(KERF_NVCC nvcc)
if(KERF_NVCC)
  file(REAL_PATH ${KERF_NVCC} nvcc)
  cmake_path(GET nvcc PARENT_PATH nvcc_folder)
  list(APPEND toolkits ${nvcc_folder}/..)
endif()
list(APPEND toolkits /usr/local/cuda)

find_path(KERF_cudart_INCLUDE cuda_runtime_api.h
  HINTS ${toolkits} PATH_SUFFIXES include)
set(version 0)
if(KERF_cudart_INCLUDE)
  file(STRINGS ${KERF_cudart_INCLUDE}/cuda_runtime_api.h version
    REGEX "^#define CUDART_VERSION")
  string(REGEX MATCH "[0-9]+" version "${version}")
endif()
if(version LESS 12080)
  message(STATUS "No CUDA backend: it needs a CUDA toolkit, 12.8 or newer")
  return()
endif()
math(EXPR major "${version} / 1000")

set(includes)
set(libraries)
set(missing)
macro(kerf_find_cuda_library name header soversion)
  find_path(KERF_${name}_INCLUDE ${header}
    HINTS ${toolkits} PATH_SUFFIXES include)
  find_library(KERF_${name}_LIBRARY NAMES lib${name}.so.${soversion}
    HINTS ${toolkits} PATH_SUFFIXES lib64 lib)
  if(KERF_${name}_INCLUDE AND KERF_${name}_LIBRARY)
    list(APPEND includes ${KERF_${name}_INCLUDE})
    list(APPEND libraries ${KERF_${name}_LIBRARY})
  else()
    list(APPEND missing ${name})
  endif()
endmacro()
kerf_find_cuda_library(cudart cuda_runtime_api.h ${major})
kerf_find_cuda_library(cublasLt cublasLt.h ${major})
kerf_find_cuda_library(nvrtc nvrtc.h ${major})
kerf_find_cuda_library(cudnn cudnn.h 9)
kerf_find_cuda_library(nccl nccl.h 2)

# The nvidia-cudnn-frontend package leaves its headers among Python's packages.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib/python3*/site-packages/include
  OUTPUT_VARIABLE patterns)
file(GLOB python_includes ${patterns})
find_path(KERF_CUDNN_FRONTEND_INCLUDE cudnn_frontend.h PATHS ${python_includes})
if(NOT KERF_CUDNN_FRONTEND_INCLUDE)
  list(APPEND missing cudnn-frontend)
endif()

find_path(KERF_nvtx_INCLUDE nvtx3/nvToolsExt.h
  HINTS ${toolkits} PATH_SUFFIXES include)
if(KERF_nvtx_INCLUDE)
  list(APPEND includes ${KERF_nvtx_INCLUDE})
else()
  list(APPEND missing nvtx)
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(STATUS "No CUDA backend: it needs ${missing}")
  return()
endif()
message(STATUS "CUDA backend: ${libraries}")

foreach(kernels AddRows.cu Count.cu TiledAttention.cu)
  file(READ ${kernels} source)
  file(CONFIGURE OUTPUT ${kernels}.inc CONTENT "R\"cuda(@source@)cuda\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
endforeach()

# The backend's parts, which tests link directly.
add_library(KerfCuda STATIC
  Clock.cpp
  Collectives.cpp
  Communicators.cpp
  CudnnAttention.cpp
  CudnnPlan.cpp
  Device.cpp
  Gemm.cpp
  Graphs.cpp
  Kernels.cpp
  Lanes.cpp
  Nvrtc.cpp
  Progress.cpp
  Rendezvous.cpp
  TiledAttention.cpp
  Uploads.cpp)
target_include_directories(KerfCuda
  PUBLIC ${KERF_ROOT} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(KerfCuda SYSTEM
  PUBLIC ${includes} PRIVATE ${KERF_CUDNN_FRONTEND_INCLUDE})
target_link_libraries(KerfCuda PUBLIC ${libraries} Threads::Threads ${CMAKE_DL_LIBS})
# cudnn-frontend only describes work, and takes minutes to optimise.
set_source_files_properties(CudnnPlan.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)

add_library(KerfCudaModule MODULE CudaBackend.cpp)
target_link_libraries(KerfCudaModule PRIVATE KerfCuda)
# A missing symbol fails the build, not the first run on a GPU.
target_link_options(KerfCudaModule PRIVATE LINKER:--no-undefined)
set_target_properties(KerfCudaModule PROPERTIES
  OUTPUT_NAME kerf-cuda LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set_target_properties(KerfCuda KerfCudaModule PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

kerf_install(KerfCudaModule)

add_library(KerfCudaBackend STATIC Loader.cpp)
target_include_directories(KerfCudaBackend PUBLIC ${KERF_ROOT})
target_compile_definitions(KerfCudaBackend PRIVATE
  KERF_CUDA_MODULE="$<TARGET_FILE_NAME:KerfCudaModule>")
target_link_libraries(KerfCudaBackend PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(KerfCudaBackend KerfCudaModule)
