# What a user tells the planner: layouts and clusters.

# kerf_embed(TARGET FILE): `#include "FILE.inc"` is the file as a string literal.
function(kerf_embed target path)
  cmake_path(GET path FILENAME name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT ${folder}/${name}.inc CONTENT "R\"data(@text@)data\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()

kerf_library(KerfPlannerInputs UNOPTIMISED
  ${CMAKE_CURRENT_LIST_DIR}/Layout.cpp
  ${CMAKE_CURRENT_LIST_DIR}/cost/Cluster.cpp
  ${CMAKE_CURRENT_LIST_DIR}/cost/Device.cpp
  ${CMAKE_CURRENT_LIST_DIR}/cost/Framework.cpp
  ${CMAKE_CURRENT_LIST_DIR}/cost/Link.cpp
  ${CMAKE_CURRENT_LIST_DIR}/input/Host.cpp
  ${CMAKE_CURRENT_LIST_DIR}/input/JsonObject.cpp
  ${CMAKE_CURRENT_LIST_DIR}/input/JsonText.cpp
  ${CMAKE_CURRENT_LIST_DIR}/input/Presets.cpp
  ${CMAKE_CURRENT_LIST_DIR}/input/Quantity.cpp
  ${CMAKE_CURRENT_LIST_DIR}/input/Words.cpp
  LINK KerfLayout KerfSchedule nlohmann_json::nlohmann_json)
kerf_embed(KerfPlannerInputs ${CMAKE_CURRENT_LIST_DIR}/cost/Devices.json)
kerf_embed(KerfPlannerInputs ${CMAKE_CURRENT_LIST_DIR}/cost/Presets.json)
kerf_embed(KerfPlannerInputs ${CMAKE_CURRENT_LIST_DIR}/cost/Frameworks.json)
