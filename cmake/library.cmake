# How the shared library is named and installed.
set_target_properties(linocut_library PROPERTIES
  OUTPUT_NAME linocut EXPORT_NAME linocut LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
# A wheel cannot hold the links that a version brings.
if(NOT SKBUILD)
  set_target_properties(linocut_library PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
target_link_options(linocut_library PRIVATE LINKER:-Bsymbolic-functions)
target_compile_features(linocut_library INTERFACE cxx_std_20)
target_include_directories(linocut_library INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# The library with its private headers.
add_library(linocut_internals INTERFACE)
target_include_directories(linocut_internals INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(linocut_internals INTERFACE linocut_library fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/linocut)
write_basic_package_version_file(linocutConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS linocut_library EXPORT linocut)
install(EXPORT linocut NAMESPACE linocut:: FILE linocutConfig.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/linocutConfigVersion.cmake DESTINATION ${package_dir})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/linocut TYPE INCLUDE)
