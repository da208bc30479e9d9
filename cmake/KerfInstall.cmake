# An installation has bin/ and lib/ side by side, as the build folder has. Its
# parts find each other by relative paths, so it can be moved. Other libraries
# stay where they were found.

include_guard()

set(KERF_VERSION 0.1.0)

# kerf_install(TARGETS...): they become Kerf::NAME in the CMake package.
function(kerf_install)
  set_target_properties(${ARGN} PROPERTIES
    INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${ARGN} EXPORT Kerf
    RUNTIME DESTINATION bin COMPONENT Native
    LIBRARY DESTINATION lib COMPONENT Native
    PUBLIC_HEADER DESTINATION include COMPONENT Native)
endfunction()

install(EXPORT Kerf NAMESPACE Kerf:: FILE KerfConfig.cmake
  DESTINATION lib/cmake/Kerf COMPONENT Native)
# The build folder is a package too, which CMake finds when its bin/ is on PATH.
set(package ${CMAKE_BINARY_DIR}/lib/cmake/Kerf)
export(EXPORT Kerf NAMESPACE Kerf:: FILE ${package}/KerfConfig.cmake)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${package}/KerfConfigVersion.cmake
  VERSION ${KERF_VERSION} COMPATIBILITY SameMinorVersion)
install(FILES ${package}/KerfConfigVersion.cmake
  DESTINATION lib/cmake/Kerf COMPONENT Native)
