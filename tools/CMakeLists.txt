# kerf-run is declared in runtime/, which also builds alone.

add_executable(kerf kerf.cpp)
target_link_libraries(kerf PRIVATE KerfDriver)
add_dependencies(kerf kerf-run)

add_executable(kerf-opt kerf-opt.cpp)
target_link_libraries(kerf-opt PRIVATE KerfPasses KerfCodegen)

add_custom_target(tools)
add_dependencies(tools kerf kerf-opt kerf-run)
if(TARGET KerfCudaModule)
  add_dependencies(tools KerfCudaModule)
endif()
