# How the compiler's libraries are built. They share a few precompiled headers,
# which take most of the time out of compiling and of linting each file.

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
target_compile_options(KerfUsesMLIR INTERFACE -O1 -UNDEBUG)

# kerf_precompile(NAME HEADERS... [LINK libraries...]): those who use it link the same.
file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
function(kerf_precompile name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(KerfPrecompiled${name} OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
  target_link_libraries(KerfPrecompiled${name} PRIVATE ${ARG_LINK})
  target_precompile_headers(KerfPrecompiled${name} PRIVATE ${ARG_UNPARSED_ARGUMENTS})
  target_compile_options(KerfPrecompiled${name} PRIVATE
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  # A precompiled header names its build folder, so a copy that ccache kept from
  # another checkout is of no use, and an error once that checkout is gone.
  set_target_properties(KerfPrecompiled${name} PROPERTIES CXX_COMPILER_LAUNCHER "")
endfunction()

set(KERF_MLIR_HEADERS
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
set(standard <algorithm> <chrono> <cmath> <format> <functional> <map> <optional> <set> <string> <vector>)
kerf_precompile(MLIR ${KERF_MLIR_HEADERS} LINK KerfUsesMLIR)
kerf_precompile(Standard ${standard})
kerf_precompile(Json ${standard} <filesystem> <nlohmann/json.hpp> LINK nlohmann_json::nlohmann_json)
target_compile_options(KerfPrecompiledJson PRIVATE -O0)

# kerf_library(NAME SOURCES... [MLIR | DIALECTS | UNOPTIMISED] [LINK libraries...] [DEPENDS targets...])
#
# DIALECTS is MLIR with Kerf's own dialects. UNOPTIMISED is for code that reads and writes
# text: optimising CLI11 and the JSON library would take far longer than they ever run.
function(kerf_library name)
  cmake_parse_arguments(ARG "MLIR;DIALECTS;UNOPTIMISED" "" "LINK;DEPENDS" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  if(ARG_MLIR OR ARG_DIALECTS)
    target_link_libraries(${name} PUBLIC KerfUsesMLIR)
  endif()
  if(ARG_MLIR)
    target_precompile_headers(${name} REUSE_FROM KerfPrecompiledMLIR)
  elseif(ARG_DIALECTS)
    target_precompile_headers(${name} REUSE_FROM KerfPrecompiledDialects)
  elseif(ARG_UNOPTIMISED)
    target_compile_options(${name} PRIVATE -O0)
    target_precompile_headers(${name} REUSE_FROM KerfPrecompiledJson)
  else()
    target_precompile_headers(${name} REUSE_FROM KerfPrecompiledStandard)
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
