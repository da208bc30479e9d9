# kerf-run is declared in runtime/, which also builds alone.

add_executable(kerf kerf.cpp)
target_link_libraries(kerf PRIVATE KerfDriver)
add_dependencies(kerf kerf-run)
# Relocating the shared MLIR and LLVM would take as long as all of `kerf estimate`.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
target_link_libraries(kerf PRIVATE ${archives} ${CMAKE_DL_LIBS})
target_link_options(kerf PRIVATE -no-pie LINKER:--as-needed LINKER:--gc-sections)

# The linker keeps the first copy of an inline function, and the search needs the optimised one.
target_link_options(kerf PRIVATE
  "LINKER:--whole-archive,$<TARGET_FILE:KerfPlanner>,$<TARGET_FILE:KerfLayout>,--no-whole-archive")

add_executable(kerf-opt kerf-opt.cpp)
target_link_libraries(kerf-opt PRIVATE KerfPasses KerfCodegen)
target_compile_definitions(kerf-opt PRIVATE KERF_VERSION="${KERF_VERSION}")

# A pass plugin needs only headers: it finds MLIR and the dialects in kerf-opt.
set_target_properties(kerf-opt PROPERTIES ENABLE_EXPORTS ON)
add_library(KerfPlugin INTERFACE)
set_target_properties(KerfPlugin PROPERTIES EXPORT_NAME Plugin)
target_compile_features(KerfPlugin INTERFACE cxx_std_20)
target_include_directories(KerfPlugin INTERFACE ${MLIR_INCLUDE_DIRS}
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>
  $<INSTALL_INTERFACE:include/kerf>)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/dialects ${PROJECT_BINARY_DIR}/dialects
  DESTINATION include/kerf COMPONENT Native
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN CMakeFiles EXCLUDE)

kerf_install(kerf kerf-opt KerfPlugin)

add_custom_target(tools)
add_dependencies(tools kerf kerf-opt kerf-run KerfApi)
if(TARGET KerfCudaModule)
  add_dependencies(tools KerfCudaModule)
endif()

add_executable(kerf-gemm-bench EXCLUDE_FROM_ALL bench/gemm.cpp)
target_include_directories(kerf-gemm-bench SYSTEM PRIVATE ${KERF_DNNL_INCLUDE})
target_link_libraries(kerf-gemm-bench PRIVATE KerfCpuBackend ${KERF_DNNL_LIBRARY} ${CMAKE_DL_LIBS})
