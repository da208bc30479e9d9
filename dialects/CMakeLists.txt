add_subdirectory(layout)
add_subdirectory(graph)
add_subdirectory(dist)
add_subdirectory(exec)
