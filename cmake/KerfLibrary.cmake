# How the compiler's libraries are built. Those that include MLIR share one
# precompiled header, which takes most of the time out of each file.

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

add_library(KerfUsesMLIR INTERFACE)
target_include_directories(KerfUsesMLIR INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(KerfUsesMLIR SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR} ${MLIR_INCLUDE_DIRS})
target_link_libraries(KerfUsesMLIR INTERFACE MLIR LLVM)
# This code spends its time inside the MLIR library, so it is built for a short
# edit loop, with MLIR's assertions on casts and indices left in.
target_compile_options(KerfUsesMLIR INTERFACE -O1 -UNDEBUG
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
add_library(KerfPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(KerfPrecompiled PRIVATE KerfUsesMLIR)
# A precompiled header names its build folder, so a copy that ccache kept from
# another checkout is of no use, and an error once that checkout is gone.
set_target_properties(KerfPrecompiled PROPERTIES CXX_COMPILER_LAUNCHER "")
target_precompile_headers(KerfPrecompiled PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h>
  <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h>
  <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>
  <llvm/ADT/TypeSwitch.h>)

# kerf_library(NAME SOURCES... [MLIR] [LINK libraries...] [DEPENDS targets...])
function(kerf_library name)
  cmake_parse_arguments(ARG "MLIR" "" "LINK;DEPENDS" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  if(ARG_MLIR)
    target_link_libraries(${name} PUBLIC KerfUsesMLIR)
    target_precompile_headers(${name} REUSE_FROM KerfPrecompiled)
  endif()
  if(ARG_DEPENDS)
    add_dependencies(${name} ${ARG_DEPENDS})
  endif()
endfunction()

# kerf_tablegen(TARGET FILE.td  OUTPUT "FLAGS"  OUTPUT "FLAGS" ...)
function(kerf_tablegen target definitions)
  set(LLVM_TARGET_DEFINITIONS ${definitions})
  set(pairs ${ARGN})
  while(pairs)
    list(POP_FRONT pairs output flags)
    separate_arguments(flags)
    mlir_tablegen(${output} ${flags} -I${PROJECT_SOURCE_DIR} -I${MLIR_INCLUDE_DIRS})
  endwhile()
  add_custom_target(${target} DEPENDS ${TABLEGEN_OUTPUT})
endfunction()
