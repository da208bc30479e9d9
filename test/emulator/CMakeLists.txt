# The emulator runs what is meant for a GPU on the host; see docs/emulator.md.

# Shared, so that the kernels that a program loads can call it.
add_library(KerfEmulatorThreads SHARED Threads.cpp)
target_include_directories(KerfEmulatorThreads PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(KerfEmulatorThreads PRIVATE ${CMAKE_DL_LIBS})

kerf_library(KerfEmulatorCode HostCode.cpp MLIR LINK KerfCodegen)

set(tests emulated-ops emulated-collectives emulated-nccl emulator-rules)
if(NOT TARGET KerfCuda)
  foreach(name ${tests})
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "no CUDA toolkit")
  endforeach()
  set_tests_properties(${tests} PROPERTIES SKIP_REGULAR_EXPRESSION "no CUDA")
  return()
endif()

# It is preloaded, and so takes the calls that were meant for NVIDIA's
# libraries. Its soname is the driver's, which the runtime looks for.
add_library(KerfEmulator SHARED
  Capture.cpp
  Collectives.cpp
  Communicator.cpp
  CublasLt.cpp
  Cudnn.cpp
  CudnnGraph.cpp
  Device.cpp
  Handles.cpp
  Launch.cpp
  Mail.cpp
  Memory.cpp
  Nvrtc.cpp
  Nvtx.cpp
  Streams.cpp)
set_target_properties(KerfEmulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(KerfEmulator SYSTEM PUBLIC
  $<TARGET_PROPERTY:KerfCuda,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
target_link_libraries(KerfEmulator PUBLIC KerfEmulatorThreads)

# Loading these would take each rank longer than its work, so their names lead
# to the emulator too. cuBLASLt's symbols have its name as their version.
cmake_path(GET KERF_cublasLt_LIBRARY FILENAME cublaslt)
foreach(name ${cublaslt} libnccl.so.2)
  file(CREATE_LINK libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()
file(CONFIGURE OUTPUT Versions.map
  CONTENT "${cublaslt} { global: cublasLt*; local: _Z*; };\n")
target_link_options(KerfEmulator PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/Versions.map)

target_compile_options(KerfEmulator PRIVATE -O0)
# These touch every element.
set_source_files_properties(CublasLt.cpp CudnnGraph.cpp Memory.cpp
  PROPERTIES COMPILE_OPTIONS -O2)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kernels)
set_source_files_properties(Nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS
  "KERF_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";KERF_ROOT=\"${PROJECT_SOURCE_DIR}\";KERF_KERNEL_CACHE=\"${CMAKE_CURRENT_BINARY_DIR}/kernels\"")

set(generate_ptx _ZN4kerf11generatePtxEN4mlir8ModuleOpEN4llvm9StringRefE)
add_executable(kerf-emulated kerf-emulated.cpp)
target_link_libraries(kerf-emulated PRIVATE KerfDriver KerfEmulatorCode)
target_precompile_headers(kerf-emulated REUSE_FROM KerfPrecompiledMLIR)
target_compile_definitions(kerf-emulated PRIVATE KERF_GENERATE_PTX="${generate_ptx}")
target_link_options(kerf-emulated PRIVATE LINKER:--wrap=${generate_ptx})
add_dependencies(kerf-emulated kerf-run KerfCudaModule KerfEmulator)

add_executable(kerf-emulator-tests RulesTest.cpp)
target_link_libraries(kerf-emulator-tests PRIVATE KerfEmulator GTest::gtest_main)
target_compile_options(kerf-emulator-tests PRIVATE -O0)
add_test(NAME emulator-rules COMMAND kerf-emulator-tests)

# The tiled attention kernels are compiled for each shape, and these have many.
set(slow *AttentionF32*:*FoldedChunk*:*AWindow*:*HiddenKeys*:*Softcap*)
add_test(NAME emulated-ops COMMAND kerf-op-tests --gtest_filter=*/cuda-${slow})
add_test(NAME emulated-collectives COMMAND kerf-runtime-tests --gtest_filter=*/cuda)
add_test(NAME emulated-nccl COMMAND kerf-nccl-tests)
set_tests_properties(${tests} PROPERTIES
  ENVIRONMENT "LD_PRELOAD=libcuda.so.1;UCX_MEM_EVENTS=no"
  ENVIRONMENT_MODIFICATION
    LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}
  FAIL_REGULAR_EXPRESSION "no GPU;no NVIDIA driver;without tensor cores")
